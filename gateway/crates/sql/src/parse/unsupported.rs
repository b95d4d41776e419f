//! What other dialects have and this one lacks, each with the nearest way to ask it.
//!
//! It is looked up only once a statement has failed to parse, so none of these words is reserved.

const JOINS: &str = "the joins are JOIN … ON, LEFT JOIN … ON and ASOF JOIN … ON";
const SWAP_SIDES: &str = "swap the sides of a LEFT JOIN";
const USE_IN: &str = "write WHERE x IN (SELECT …)";
const USE_NOT_IN: &str = "write WHERE x NOT IN (SELECT …)";
const SPELL_OUT_OVER: &str = "write OVER (PARTITION BY … ORDER BY …) after each call";
const ADD_TOTALS: &str = "add the totals with UNION ALL";
const READ_ONLY: &str = "readings come in through POST /api/v1/readings, and are put right by a correction";

/// The phrase, its name, and the advice. Of two that fit, the first counts.
#[rustfmt::skip]
pub(super) const PHRASES: &[(&str, &str, &str)] = &[
    ("semi join", "SEMI JOIN", USE_IN),
    ("left semi", "SEMI JOIN", USE_IN),
    ("anti join", "ANTI JOIN", USE_NOT_IN),
    ("left anti", "ANTI JOIN", USE_NOT_IN),
    ("natural", "NATURAL JOIN", "name the columns in JOIN … ON"),
    ("positional join", "POSITIONAL JOIN", "join on row_number() OVER (ORDER BY …)"),
    ("right join", "RIGHT JOIN", SWAP_SIDES),
    ("right outer", "RIGHT JOIN", SWAP_SIDES),
    ("full", "FULL JOIN", "put two LEFT JOINs together with UNION ALL"),
    ("cross", "CROSS JOIN", "write JOIN … ON TRUE"),
    ("outer join", "OUTER JOIN without LEFT", JOINS),
    ("lateral", "LATERAL", "for the nearest row in time, use ASOF JOIN"),
    ("using (", "USING", "write ON a.x = b.x"),
    ("union", "UNION without ALL", "write SELECT DISTINCT * FROM (… UNION ALL …)"),
    ("intersect", "INTERSECT", USE_IN),
    ("except", "EXCEPT", USE_NOT_IN),
    ("exists ( select", "EXISTS", "write x IN (SELECT …), or (SELECT count(*) …) > 0"),
    ("any ( select", "ANY", "use IN (SELECT …), or compare with (SELECT min(…) …)"),
    ("all ( select", "ALL", "use NOT IN (SELECT …), or compare with (SELECT max(…) …)"),
    ("with recursive", "WITH RECURSIVE", "for a running value, use an aggregate with OVER (ORDER BY time)"),
    ("qualify", "QUALIFY", "put the query in a subquery, and test its column in WHERE"),
    (") over", "A named window", SPELL_OUT_OVER),
    ("ignore nulls", "IGNORE NULLS", "first(x) and last(x) skip NULL, with OVER too"),
    ("within group", "WITHIN GROUP", "write percentile(x, fraction)"),
    ("groups", "A frame of GROUPS", "use ROWS or RANGE"),
    ("exclude", "EXCLUDE", "name the columns, or end the frame at 1 PRECEDING"),
    ("at time zone", "AT TIME ZONE outside extract", "give the zone to date_trunc, time_bucket or format_timestamp"),
    ("distinct on", "DISTINCT ON", "use GROUP BY with first, last or arg_max"),
    ("grouping sets", "GROUPING SETS", ADD_TOTALS),
    ("fetch first", "FETCH FIRST", "use LIMIT"),
    ("similar to", "SIMILAR TO", "use LIKE"),
    ("pivot", "PIVOT", "give each column an aggregate with FILTER (WHERE sensor = …)"),
    ("fill (", "fill", "resample(…) gives empty buckets too"),
    ("insert into", "INSERT", READ_ONLY),
    ("delete from", "DELETE", READ_ONLY),
    ("update", "UPDATE", READ_ONLY),
];
