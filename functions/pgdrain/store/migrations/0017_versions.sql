-- Each form that a policy or subject has had. These are the proof, so they are never trimmed.
create table pgdrain.versions (
    id          bigint generated always as identity primary key,
    kind        text not null,
    name        text not null,
    spec        jsonb, -- null: it was removed
    search_path text,
    applied_at  timestamptz not null default pgdrain.now(),
    applied_by  text,
    role        text   -- null: an earlier release applied it, or someone edited it by hand
);
create index on pgdrain.versions (kind, name, id);

create view pgdrain.rules as
    select kind, name, spec, search_path, applied_at from pgdrain.definitions where kind = 'policy'
    union all
    select 'subject', name, spec, search_path, applied_at from pgdrain.subjects;

insert into pgdrain.versions (kind, name, spec, search_path, applied_at)
select * from pgdrain.rules order by applied_at, name;

-- What is applied now, and differs from its latest version.
create view pgdrain.unrecorded_rules as
    select kind, name, rules.spec, rules.search_path
    from pgdrain.rules
    full join (select distinct on (kind, name) * from pgdrain.versions order by kind, name, id desc) latest
        using (kind, name)
    where (rules.spec, rules.search_path) is distinct from (latest.spec, latest.search_path);
