# Makes relational tables in a schema named like the database.
source:
  database_config:
    connection_string: ${MONGODB_URI}
    databases: ["${MONGODB_DATABASE}"]
destination:
  warehouse:
    type: postgres
    host: ${PGHOST}
    port: ${PGPORT}
    database: ${PGDATABASE}
    username: ${PGUSER}
    password: ${PGPASSWORD}
  surrogate_keys: true
  streams:
    - name: companies
      references:
        - {field: parentId, stream: companies}
        - {field: headOfficeId, stream: addresses}
        - {field: tagIds, stream: tags, column: tag_id}
      fields:
        - {field: _id, column: mongo_id}
        - {field: aliases, type: "text[]"}
        - {field: settings, type: hstore}
        - {field: cachedTotal, omit: true}
    - name: addresses
      references:
        - {field: companyId, stream: companies}
        - {field: contacts.agencyId, stream: companies}
      fields:
        - {field: geo, type: jsonb}
    - name: visits
      references:
        - {field: address, stream: addresses, column: address_id}
        - {field: billing.companyId, stream: companies, column: payer_id}
      fields:
        - {field: fee, type: "numeric(10,2)"}
        - {field: "on", column: visited_on, type: date}
