//! toolweir.toml: parsing, validation and editing, with the secrets that it names.
