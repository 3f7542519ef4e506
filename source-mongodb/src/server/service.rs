//! Tells MongoDB from the services that imitate it, by their replies to `isMaster`.

use std::fmt;

use bson::RawDocument;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Self-managed, or on Atlas.
    MongoDb,
    AmazonDocumentDb,
    /// Formerly Cosmos DB for MongoDB vCore.
    AzureDocumentDb,
    /// Cosmos DB for MongoDB, billed by request units.
    AzureCosmos,
}

impl Service {
    pub fn detect(hello: &RawDocument) -> Self {
        let has_field = |name| hello.get(name).is_ok_and(|value| value.is_some());
        if has_field("_t") || hello.get_str("setName").is_ok_and(|name| name == "globaldb") {
            Self::AzureCosmos
        } else if has_field("$clusterTime") {
            Self::MongoDb
        } else if has_field("internal") {
            Self::AzureDocumentDb
        } else if has_field("operationTime") {
            // MongoDB sends `operationTime` only beside `$clusterTime`.
            Self::AmazonDocumentDb
        } else {
            Self::MongoDb
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::MongoDb => "MongoDB",
            Self::AmazonDocumentDb => "Amazon DocumentDB",
            Self::AzureDocumentDb => "Azure DocumentDB",
            Self::AzureCosmos => "Azure Cosmos DB",
        })
    }
}
