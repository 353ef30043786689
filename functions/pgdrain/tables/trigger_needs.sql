-- name: to_call
select need.* from pg_proc p, lateral (
    select 'USAGE', 'SCHEMA', pronamespace::regnamespace::text, has_schema_privilege(pronamespace, 'USAGE')
    where prorettype <> 'trigger'::regtype
    union all
    select 'EXECUTE', 'ROUTINE',
           format('%%s.%%I(%%s)', pronamespace::regnamespace, proname, oidvectortypes(proargtypes)),
           has_function_privilege(p.oid, 'EXECUTE')
    where prorettype <> 'trigger'::regtype and not has_function_privilege('public', p.oid, 'EXECUTE')
) need (privilege, kind, name, is_held)
where p.oid = any(%(oids)s::oid[])

-- name: needed
with wanted (oid, privilege) as (
    select %(oid)s::oid, %(privilege)s::text
    union
    select refobjid, 'USAGE'
    from pg_attrdef f join pg_depend on (classid, objid) = ('pg_attrdef'::regclass, f.oid)
    join pg_class s on (refclassid, refobjid) = ('pg_class'::regclass, s.oid) and s.relkind = 'S'
    where adrelid = %(oid)s::oid and %(privilege)s = 'INSERT'
)
select need.* from wanted join pg_class c using (oid),
lateral (select ' (' || string_agg(quote_ident(attname), ', ' order by attnum) || ')' as listed,
                bool_and(has_column_privilege(c.oid, attnum, 'UPDATE')) as may_update
         from pg_attribute
         where attrelid = c.oid and attnum > 0 and attname = any(%(columns)s::text[]::name[])) own,
lateral (values
    ('USAGE', 'SCHEMA', relnamespace::regnamespace::text, has_schema_privilege(relnamespace, 'USAGE')),
    (wanted.privilege || coalesce(listed, ''),
     case relkind when 'S' then 'SEQUENCE' else 'TABLE' end,
     format('%%s.%%I', relnamespace::regnamespace, relname),
     case when wanted.privilege = 'USAGE' then relkind <> 'S' or has_sequence_privilege(c.oid, 'USAGE')
          when wanted.privilege = 'DELETE' then has_table_privilege(c.oid, 'DELETE')
          else coalesce(may_update, has_any_column_privilege(c.oid, wanted.privilege)) end)
) need (privilege, kind, name, is_held)
