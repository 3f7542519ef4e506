# Loads the application's own tables, which schema.sql makes.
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
      into: companies
      references:
        - {field: parentId, stream: companies}
        - {field: headOfficeId, stream: addresses}
        - {field: tagIds, stream: tags, column: tag_id}
      fields:
        - {field: _id, column: mongo_id}
        - {field: id, column: code}
        - {field: cachedTotal, omit: true}
      array_tables:
        - {field: tagIds, into: companies_tags, parent_column: company_id}
    - name: tags
      into: tags
    - name: addresses
      into: addresses
      references:
        - {field: companyId, stream: companies}
        - {field: contacts.agencyId, stream: companies}
      fields:
        - {field: geo.lat, column: latitude}
        - {field: geo.lng, column: longitude}
      array_tables:
        - {field: contacts, into: contacts, parent_column: address_id, index_column: position}
    - name: visits
      into: visits
      references:
        - {field: address, stream: addresses, column: address_id}
        - {field: billing.companyId, stream: companies, column: payer_id}
      fields:
        - {field: "on", column: visited_on}
