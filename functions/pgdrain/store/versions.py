"""The control schema's migrations. Their number is its version, and this code's."""

# Listed by name, so that a stray file in migrations/ is never taken for one.
MIGRATIONS = (
    "0001_control_tables.sql",
    "0002_guards_and_planning.sql",
    "0003_pace.sql",
    "0004_families_and_exemptions.sql",
    "0005_archives.sql",
    "0006_schemas.sql",
    "0007_history.sql",
    "0008_one_rule_for_old_code.sql",
    "0009_holds.sql",
    "0010_archive_owners.sql",
    "0011_weights.sql",
    "0012_undo.sql",
    "0013_listening.sql",
    "0014_erasures.sql",
    "0015_fleets.sql",
    "0016_proof.sql",
    "0017_versions.sql",
)
VERSION = len(MIGRATIONS)
