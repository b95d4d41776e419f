//! What the titles of columns mean. A list holds [`key`]s, parted by spaces.

/// Enough to make a row the header.
pub const TIME: &str = "time timestamp ts date datetime dateandtime epoch unixtime zeit uhrzeit zeitstempel \
    zeitpunkt datum datumzeit datumuhrzeit heure horodatage dateheure fecha hora fechahora tijd \
    timestring tstamp lastchanged localtime 时间 日期 日時 時刻 日付 время дата";
/// Words in a longer title, such as `Oil Time`.
const TIME_WORDS: &str = "time timestamp ts date datetime zeit zeitstempel datum heure temps hora tiempo tijd";
pub const ELAPSED: &str = "t s sec secs second seconds ms elapsed elapsedtime xvalue xaxis millis micros";
pub const MILLISECONDS: &str = "ms msec millis millitm millisec millisecond milliseconds";
/// From the year down.
pub const DATE_PARTS: [&str; 6] = [
    "year yyyy yy yr jahr",
    "month mo mm monat",
    "day dd dy tag",
    "hour hh hr stunde",
    "minute min mm mn",
    "second sec ss sekunde",
];

/// The column names the sensor in full.
pub const SENSOR: &str = "sensor sensorid sensorname name tag tagname channel metric point messstelle";
/// The column says what was measured.
pub const SERIES: &str = "entityid series seriesname variable variablename varname parameter signal signalname \
    tagpath tagid topic measurement measurename metricname field item itemid itemname datapoint pointname pointid \
    channelname channelid nodeid statisticid";
/// The column says where it was measured.
pub const PLACE: &str = "device deviceid devicename machine machineid machinename asset assetid assetname equipment \
    equipmentid station stationid meter meterid turbine turbineid inverter host entityname sourcekey tags gerät anlage";
pub const VALUE: &str = "value reading wert messwert valeur valor valore waarde varvalue tagvalue measurevalue val";
/// A historian's table has one of these for each type, and fills one in each row.
pub const TYPED_VALUE: &str = "intvalue floatvalue stringvalue measurevaluedouble measurevaluebigint \
    measurevalueboolean measurevaluevarchar";
pub const UNIT: &str = "unit units einheit uom engunits unitofmeasurement";

/// A whole title, or its last word.
pub const QUALITY: &str = "opcquality quality qualitycode dataquality dataintegrity qualität validity questionable";
/// These are a quality only if their cells say so.
pub const STATUS: &str = "statuscode status sts";
pub const NOTE: &str = "note notes comment comments remark remarks status state mode event message alarm \
    description operator user shift batch lot bemerkung kommentar";

/// In the first column, whatever it holds.
pub const FIRST_ROW_NUMBER: [&str; 8] = ["", "#", "no", "no.", "nr", "nr.", "index", "row"];
pub const ROW_NUMBER: &str = "record recno recordno recordnumber recnbr seqno entryid rowid rownumber lfdnr \
    unnamed0 indexlevel0";
/// Row numbers only if they count the rows.
pub const COUNTER: &str = "id no nr index idx row line number num n seq sequence scan sweep sample samples";
/// What a table of one reading a row says about the row itself.
pub const BOOKKEEPING: &str = "offset claimedtime arrived streamid timems numericid qualitydetail vvalue marker annotated substituted \
    wwtagkey wwrowcount wwresolution wwcyclecount";
/// The first cell of a line under a table that sums it up.
pub const SUMMARY: &str = "total totals sum summary average avg mean min minimum max maximum count records samples \
    rows median stddev std end summe gesamt mittelwert durchschnitt anzahl moyenne rtcount";

/// A title in lower case, without its separators, its zone or a remark in brackets.
pub fn key(title: &str) -> String {
    let name = title.split(['(', '[']).next().unwrap_or_default();
    let mut key: String = name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    let undigited = key.trim_end_matches(|c: char| c.is_ascii_digit());
    if let Some(rest) = undigited.strip_suffix("utc").or(undigited.strip_suffix("gmt")).filter(|rest| !rest.is_empty())
    {
        key.truncate(rest.len());
    }
    key
}

fn lists(list: &str, key: &str) -> bool {
    list.split(' ').any(|name| name == key)
}

pub fn is_among(list: &str, title: &str) -> bool {
    title.len() < 200 && lists(list, &key(title))
}

/// A title's words in lower case: `OilTemp_1` has `oil`, `temp` and `1`.
pub fn words(title: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in title.chars() {
        spaced.extend((follows_lower_case && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        follows_lower_case = c.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

pub fn mentions_time(title: &str) -> bool {
    is_among(TIME, title) || words(title).iter().any(|word| lists(TIME_WORDS, word))
}

/// What a title such as `Oil Time` is the time of.
pub fn time_stem(title: &str) -> Vec<String> {
    let mut words = words(title);
    words.retain(|word| !lists(TIME_WORDS, word) && word != "stamp" && word != "utc");
    words
}

/// What stands before the last word, if that is in the list: `Oil` of `Oil_Quality`.
pub fn stem_before(list: &str, title: &str) -> Option<Vec<String>> {
    let mut words = words(title);
    if is_among(list, title) {
        return Some(Vec::new());
    }
    words.pop().filter(|last| lists(list, last)).map(|_| words)
}
