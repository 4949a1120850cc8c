version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go:
        out: sqlcpgx
        sql_package: pgx/v5
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go:
        out: sqlcstd
        sql_package: database/sql
