-- The application's tables, as Rails migrations would make them.
CREATE TABLE companies (
  id bigserial PRIMARY KEY,
  mongo_id varchar(24) UNIQUE,
  code varchar(10) UNIQUE,
  name varchar NOT NULL,
  parent_id bigint REFERENCES companies,
  head_office_id bigint,
  aliases varchar[] NOT NULL DEFAULT '{}',
  settings jsonb,
  created_at timestamp(6) NOT NULL DEFAULT now()
);

CREATE TABLE tags (id serial PRIMARY KEY, label varchar NOT NULL UNIQUE);

CREATE TABLE companies_tags (
  company_id bigint NOT NULL REFERENCES companies,
  tag_id integer NOT NULL REFERENCES tags,
  UNIQUE (company_id, tag_id)
);

CREATE TABLE addresses (
  id bigserial PRIMARY KEY,
  company_id bigint NOT NULL REFERENCES companies ON DELETE CASCADE,
  city varchar NOT NULL,
  postcode varchar(10),
  latitude numeric(9, 6),
  longitude numeric(9, 6)
);
CREATE INDEX ON addresses (company_id);
ALTER TABLE companies ADD FOREIGN KEY (head_office_id) REFERENCES addresses;

CREATE TABLE contacts (
  id bigserial PRIMARY KEY,
  address_id bigint NOT NULL REFERENCES addresses,
  position integer,
  name varchar NOT NULL,
  email varchar UNIQUE,
  agency_id bigint REFERENCES companies
);
CREATE INDEX ON contacts (address_id);

CREATE TABLE visits (
  id bigserial PRIMARY KEY,
  address_id bigint NOT NULL REFERENCES addresses,
  payer_id bigint REFERENCES companies,
  fee numeric(10, 2) NOT NULL CONSTRAINT fee_is_positive CHECK (fee > 0),
  visited_on date NOT NULL
);
CREATE INDEX ON visits (address_id);

-- A row of the application's own, which the migration leaves alone.
INSERT INTO companies (code, name) VALUES ('HOUSE', 'House account');
