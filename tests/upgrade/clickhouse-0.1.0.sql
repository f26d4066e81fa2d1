-- The ClickHouse table as release 0.1.0 defines it, with the rows of that release's journal in 0.1.0/. Never edit it.
CREATE DATABASE IF NOT EXISTS `toolweir`;

CREATE TABLE IF NOT EXISTS `toolweir`.`audit` (
    `id` FixedString(20) CODEC(ZSTD(1)),
    `time` DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    `kind` LowCardinality(String),
    `node` LowCardinality(String),
    `config_digest` LowCardinality(String),
    `trace_id` String CODEC(ZSTD(1)),
    `request_id` String CODEC(ZSTD(1)),
    `key` LowCardinality(String),
    `actor` LowCardinality(String),
    `client` LowCardinality(String),
    `address` String CODEC(ZSTD(1)),
    `protocol` LowCardinality(String),
    `session` String CODEC(ZSTD(1)),
    `method` LowCardinality(String),
    `upstream` LowCardinality(String),
    `tool` LowCardinality(String),
    `access` LowCardinality(String),
    `args_digest` String CODEC(ZSTD(1)),
    `decision` LowCardinality(String),
    `grant` LowCardinality(String),
    `reason` LowCardinality(String),
    `outcome` LowCardinality(String),
    `fault` LowCardinality(String),
    `detail` String CODEC(ZSTD(1)),
    `arguments` String CODEC(ZSTD(1)),
    `result` String CODEC(ZSTD(1)),
    `count` Int64 CODEC(T64, LZ4),
    `upstream_status` Nullable(Int64) CODEC(T64, LZ4),
    `error_code` Nullable(Int64) CODEC(T64, LZ4),
    `total_us` Nullable(Int64) CODEC(T64, LZ4),
    `upstream_us` Nullable(Int64) CODEC(T64, LZ4),
    `gateway_us` Nullable(Int64) CODEC(T64, LZ4),
    `request_bytes` Nullable(Int64) CODEC(T64, LZ4),
    `response_bytes` Nullable(Int64) CODEC(T64, LZ4),
    `class` UInt8 COMMENT '1 denied, 2 error, plus 4 if a fault was injected',
    `total_bucket` UInt16 COMMENT 'total_us on a logarithmic scale',
    `run` UInt64 COMMENT 'one run of one gateway' CODEC(ZSTD(1)),
    `position` UInt64 COMMENT 'rises as a run ships its rows' CODEC(Delta, ZSTD(1)),
    `month` UInt32 COMMENT 'of the batch, so that an insert makes one part' CODEC(ZSTD(1)),
    `stored` DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1)),
    INDEX by_id `id` TYPE minmax GRANULARITY 1,
    INDEX by_stored `stored` TYPE minmax GRANULARITY 1,
    INDEX by_key `key` TYPE bloom_filter GRANULARITY 1,
    INDEX by_actor `actor` TYPE bloom_filter GRANULARITY 1,
    INDEX by_tool `tool` TYPE bloom_filter GRANULARITY 1,
    INDEX by_trace `trace_id` TYPE bloom_filter GRANULARITY 1
)
ENGINE = MergeTree
PARTITION BY `month`
ORDER BY (`time`, `id`)
SETTINGS non_replicated_deduplication_window = 10000, fsync_after_insert = 1, fsync_part_directory = 1
COMMENT 'toolweir audit format 1';

INSERT INTO toolweir.audit VALUES ('1k48507fg7m7gyaffk43', '2027-01-04 16:47:57.505780', 'request', 'node-1', 'c26fd3f675bafce8', '', '0', 'writer', 'writer@example.com', 'agent/1', '127.0.0.1', '2025-11-25', '7b32dba90a3b75fb', 'initialize', '', '', '', '', 'allow', '', '', 'ok', '', '', '', '', 1, NULL, NULL, 1599, NULL, 1599, 165, 274, 0, 121, 1925627493168978759, 68719476959, 202701, '2027-01-04 22:06:55'),
('1k48507fyjg7gyaffk43', '2027-01-04 16:47:57.520464', 'request', 'node-1', 'c26fd3f675bafce8', '', '1', 'writer', 'writer@example.com', 'agent/1', '127.0.0.1', '2025-11-25', '7b32dba90a3b75fb', 'tools/call', 'crm', 'find', 'read', 'ebdd8244c1274190', 'allow', 'all', '', 'ok', '', '', '', '', 1, 200, NULL, 15103, 3031, 12072, 107, 86, 0, 174, 1925627493168978759, 68719477193, 202701, '2027-01-04 22:06:55'),
('1k48507g5j77gyaffk43', '2027-01-04 16:47:57.527623', 'request', 'node-1', 'c26fd3f675bafce8', '', '2', 'writer', 'writer@example.com', 'agent/1', '127.0.0.1', '2025-11-25', '7b32dba90a3b75fb', 'tools/call', 'wiki', 'save', 'write', '24b6afa771160d3a', 'allow', 'all', '', 'ok', '', '', '{"page": "home"}', '', 1, 200, NULL, 5771, 3177, 2594, 116, 86, 0, 151, 1925627493168978759, 68719477447, 202701, '2027-01-04 22:06:55'),
('1k48507gdzg7gyaffk43', '2027-01-04 16:47:57.536240', 'request', 'node-1', 'c26fd3f675bafce8', '', '3', 'leaked', '', '', '127.0.0.1', '', '', 'tools/call', '', 'crm__find', '', '', 'deny', '', 'revoked_key', 'refused', '', 'The key has been revoked. Do not retry; ask the gateway\'s operator for access.', '', '', 1, NULL, 401, 304, NULL, 304, 101, 220, 1, 84, 1925627493168978759, 68719477694, 202701, '2027-01-04 22:06:55'),
('1k48509fdkv7bs80avks', '2027-01-04 16:47:59.600251', 'request', 'node-1', 'c26fd3f675bafce8', '', '4', 'writer', 'writer@example.com', 'agent/1', '127.0.0.1', '2025-11-25', '7b32dba90a3b75fb', 'tools/call', 'crm', 'save', 'write', 'de90e70b1d4bae80', 'allow', 'all', '', 'ok', '', '', '', '', 1, 200, NULL, 20529, 2383, 18146, 107, 86, 0, 181, 4382978187931880447, 206158430282, 202701, '2027-01-04 22:06:55'),
('1k48509frz57bs80avks', '2027-01-04 16:47:59.611877', 'request', 'node-1', 'c26fd3f675bafce8', '', '5', 'writer', 'writer@example.com', 'agent/1', '127.0.0.1', '2025-11-25', '7b32dba90a3b75fb', 'tools/call', 'wiki', 'save', 'write', '4904b874b4841938', 'allow', 'all', '', 'unknown', '', '', '{"hang": true}', '', 1, NULL, NULL, NULL, NULL, NULL, 114, NULL, 2, 0, 4382978187931880447, 240518168576, 202701, '2027-01-04 22:06:55');
