-- name: plain_type
with recursive chain (oid, modifier, under, its_modifier, element) as (
    select oid, %(modifier)s::int, typbasetype, typtypmod, typelem from pg_type
    where oid = to_regtype(%(name)s) and typtype <> 'p'
    union all
    select t.oid, its_modifier, typbasetype, typtypmod, typelem from chain join pg_type t on t.oid = under
)
select format_type(oid, modifier) as declared from chain
where under = 0
  and %(labels)s::text[] <@ array(select enumlabel::text from pg_enum where enumtypid in (chain.oid, element))
  and %(attributes)s::text[] in ('{}', array(
      select quote_ident(attname) from pg_attribute join pg_type t on typrelid = attrelid
      where t.oid in (chain.oid, element) and attnum > 0 and not attisdropped order by attnum))

-- name: has_schema
select from pg_namespace where nspname = %(name)s::text::name

-- name: has_index
select from pg_index where indrelid = %(oid)s::oid limit 1

-- name: comment
select obj_description(%(oid)s::oid, 'pg_class') as comment
