-- The fleet's `latest` and `hourly` tables, from what Kafka uplinks send under the prefix `plant`.
-- Put in your brokers and prefix, and run it with Flink's Kafka connector. docs/fleet.md says how it differs from a gateway.

-- Hours are UTC hours, and times as text then sort as they do in time.
SET 'table.local-time-zone' = 'UTC';

CREATE TABLE readings (
  sensor STRING, `time` TIMESTAMP_LTZ(9), `value` DOUBLE, text STRING, quality STRING, `offset` BIGINT
) WITH (
  'connector' = 'kafka', 'topic' = 'plant.readings', 'properties.bootstrap.servers' = 'kafka.example:9093',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601');

CREATE TABLE sensors (sensor STRING, unit STRING, tags MAP<STRING, STRING>, PRIMARY KEY (sensor) NOT ENFORCED) WITH (
  'connector' = 'upsert-kafka', 'topic' = 'plant.sensors', 'properties.bootstrap.servers' = 'kafka.example:9093',
  'key.format' = 'raw', 'value.format' = 'json');

-- The greatest time wins, and then the greatest offset. They are joined into one sort key of fixed width,
-- because with two keys Flink 2.3 never retracts a sensor's earlier row.
CREATE VIEW newest AS
SELECT sensor, `time`, `value`, text, quality
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY sensor ORDER BY recency DESC) AS place
  FROM (SELECT *, CAST(`time` AS STRING) || LPAD(CAST(`offset` AS STRING), 20, '0') AS recency FROM readings))
WHERE place = 1;

-- A deleted sensor has left the catalog.
CREATE VIEW latest AS
SELECT n.sensor, n.`time`, n.`value`, n.text, n.quality, s.unit
FROM newest n JOIN sensors s ON n.sensor = s.sensor;

-- A repeat is known by its content, as in the gateway. A restored gateway may send a reading again under another stream id.
CREATE VIEW hourly AS
SELECT sensor, FLOOR(`time` TO HOUR) AS `hour`, MAX(`value`) AS top, MIN(`value`) AS bottom, AVG(`value`) AS mean, COUNT(*) AS n
FROM (SELECT DISTINCT sensor, `time`, `value`, quality FROM readings WHERE quality <> 'bad' AND `value` IS NOT NULL)
GROUP BY sensor, FLOOR(`time` TO HOUR);
