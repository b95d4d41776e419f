//! Tokens to statements. What InfluxQL has and the gateway lacks is refused here by name.

use millrace_model::{TimeZone, quote};
use millrace_sql::STATEMENT_BYTES_MAX;

use crate::Parameters;
use crate::error::{ParseError, unsupported};
use crate::expression::{Parsed, Parser};
use crate::lexer::{Token, tokens};
use crate::syntax::{Expr, Fill, Listing, Names, Select, Show, Slice, Statement};

const SHOWN: &str =
    "there are DATABASES, RETENTION POLICIES, MEASUREMENTS, SERIES, FIELD KEYS, TAG KEYS and TAG VALUES";
const USE_A_VIEW: &str = "create a view in SQL";

/// The first words of other statements, and what does their job.
const OTHER_STATEMENTS: [(&[&str], &str); 4] = [
    (&["DELETE", "DROP"], "withdraw readings with a correction, and delete sensors through /api/v1/sensors"),
    (&["ALTER"], "retention is set in the config, under [store]"),
    (&["GRANT", "REVOKE", "SET"], "tokens and their roles are set in the config"),
    (&["EXPLAIN", "KILL"], "only SELECT and SHOW are, and closing the connection ends a query"),
];

pub fn parse(text: &str, parameters: &Parameters) -> Parsed<Vec<Statement>> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(ParseError::new(text, 0, format!("the query is longer than {} KiB", STATEMENT_BYTES_MAX >> 10)));
    }
    let mut parser = Parser::new(text, tokens(text, parameters)?);
    let mut statements = Vec::new();
    while *parser.peek() != Token::End {
        if !parser.eat(";") {
            statements.push(parser.statement()?);
            if !parser.is_at_statement_end() {
                return Err(parser.expected("the end of the statement"));
            }
        }
    }
    Ok(statements)
}

impl Parser<'_> {
    fn is_at_statement_end(&self) -> bool {
        self.is(";") || *self.peek() == Token::End
    }

    fn refuse<T>(&self, what: &str, advice: &str) -> Parsed<T> {
        Err(self.mistake(unsupported(what, advice)))
    }

    /// The next word, for a refusal to name.
    fn keyword(&self) -> String {
        if let Token::Word(word) = self.peek() { word.to_uppercase() } else { String::new() }
    }

    fn statement(&mut self) -> Parsed<Statement> {
        if self.eat("SELECT") {
            return Ok(Statement::Select(Box::new(self.select()?)));
        }
        if self.eat("SHOW") {
            return Ok(Statement::Show(Box::new(self.show()?)));
        }
        if self.eat("CREATE") {
            return self.create();
        }
        match OTHER_STATEMENTS.iter().find(|(words, _)| words.iter().any(|word| self.is(word))) {
            Some((_, advice)) => self.refuse(&self.keyword(), advice),
            None => Err(self.expected("SELECT, SHOW or CREATE DATABASE")),
        }
    }

    fn create(&mut self) -> Parsed<Statement> {
        if self.is("CONTINUOUS") {
            return self.refuse("CREATE CONTINUOUS QUERY", USE_A_VIEW);
        }
        if !self.eat("DATABASE") {
            return self.refuse(&format!("CREATE {}", self.keyword()), "retention and tokens are set in the config");
        }
        // Nothing is created, so its name and options do not matter.
        while !self.is_at_statement_end() {
            self.advance();
        }
        Ok(Statement::CreateDatabase)
    }

    fn select(&mut self) -> Parsed<Select> {
        let items = self.list(|parser| Ok((parser.expression()?, parser.after("AS", Parser::name)?)))?;
        if self.is("INTO") {
            return self.refuse("SELECT INTO", USE_A_VIEW);
        }
        self.expect("FROM")?;
        let from = self.list(Parser::measurement)?;
        let condition = self.after("WHERE", Parser::expression)?;
        let mut select = Select { items, from, condition, ..Select::default() };
        if self.eat("GROUP") {
            self.expect("BY")?;
            self.list(|parser| parser.dimension(&mut select))?;
        }
        select.fill = self.after("fill", Parser::fill)?.unwrap_or_default();
        select.descending = self.after("ORDER", Parser::is_descending)?.unwrap_or(false);
        select.rows = self.slice("LIMIT", "OFFSET")?;
        select.series = self.slice("SLIMIT", "SOFFSET")?;
        select.zone = self.after("tz", Parser::zone)?;
        Ok(select)
    }

    /// The clause that `keyword` opens, if it is there.
    fn after<T>(&mut self, keyword: &str, clause: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        self.eat(keyword).then(|| clause(self)).transpose()
    }

    fn names(&mut self) -> Parsed<Names> {
        let Token::Regex(pattern) = self.peek().clone() else { return self.name().map(Names::One) };
        self.advance();
        Ok(Names::Regex(pattern))
    }

    /// The last part of `database.policy.measurement`.
    fn measurement(&mut self) -> Parsed<Names> {
        if self.is("(") {
            return self.refuse("a subquery", "ask it in SQL, at /api/v1/sql");
        }
        let mut names = self.names()?;
        while self.eat(".") {
            // `database..measurement` leaves the policy out.
            self.eat(".");
            names = self.names()?;
        }
        Ok(names)
    }

    fn dimension(&mut self, select: &mut Select) -> Parsed<()> {
        match self.expression()? {
            Expr::Call(name, arguments) if name == "time" && select.interval.is_none() => match &arguments[..] {
                [Expr::Duration(length @ 1..), shift @ ..] if shift.len() <= 1 => {
                    select.interval = Some((*length, shift.first().cloned()));
                }
                _ => return Err(self.mistake("time() takes a duration above zero, and may take an offset")),
            },
            name if name.is_time() => return Err(self.mistake("time needs a duration, as in time(1m)")),
            Expr::Name(name, _) => select.group_tags.push(Names::One(name)),
            Expr::Regex(pattern) => select.group_tags.push(Names::Regex(pattern)),
            Expr::Wildcard(_) => select.group_tags.push(Names::All),
            _ => return Err(self.mistake("GROUP BY takes tags, and time() once")),
        }
        Ok(())
    }

    fn fill(&mut self) -> Parsed<Fill> {
        self.expect("(")?;
        let words =
            [("null", Fill::Null), ("none", Fill::None), ("previous", Fill::Previous), ("linear", Fill::Linear)];
        let fill = match words.into_iter().find(|(word, _)| self.eat(word)) {
            Some((_, fill)) => Some(fill),
            None => self.expression()?.number().map(Fill::Number),
        };
        let fill = fill.ok_or_else(|| self.mistake("fill takes null, none, previous, linear or a number"))?;
        self.expect(")")?;
        Ok(fill)
    }

    fn is_descending(&mut self) -> Parsed<bool> {
        self.expect("BY")?;
        if !self.is("ASC") && !self.is("DESC") && !self.name()?.eq_ignore_ascii_case("time") {
            return self.refuse("ORDER BY anything but time", "use top() or bottom()");
        }
        Ok(!self.eat("ASC") && self.eat("DESC"))
    }

    fn slice(&mut self, limit: &str, offset: &str) -> Parsed<Slice> {
        // A limit of 0 is none.
        let limit = self.after(limit, Parser::count)?.filter(|limit| *limit > 0);
        Ok(Slice { limit, offset: self.after(offset, Parser::count)?.unwrap_or(0) })
    }

    fn count(&mut self) -> Parsed<usize> {
        let &Token::Integer(count @ 0..) = self.peek() else { return Err(self.expected("a whole number")) };
        self.advance();
        Ok(count.try_into().unwrap_or(usize::MAX))
    }

    fn zone(&mut self) -> Parsed<TimeZone> {
        self.expect("(")?;
        let Token::Text(name) = self.peek() else { return Err(self.expected("a zone such as 'Europe/Berlin'")) };
        let zone =
            TimeZone::get(name).map_err(|_| self.mistake(format!("unable to find time zone {}", quote(name))))?;
        self.advance();
        self.expect(")")?;
        Ok(zone)
    }

    fn show(&mut self) -> Parsed<Show> {
        let mut listing = self.listing()?;
        if self.is("CARDINALITY") || self.is("EXACT") {
            return self.refuse("CARDINALITY", "count the rows of SHOW SERIES");
        }
        self.after("ON", Parser::name)?;
        let mut from = self.after("FROM", |parser| parser.list(Parser::measurement))?.unwrap_or(vec![Names::All]);
        match &mut listing {
            Listing::Measurements if self.eat("WITH") => {
                self.expect("MEASUREMENT")?;
                if !self.eat("=~") {
                    self.expect("=")?;
                }
                from = vec![self.measurement()?];
            }
            Listing::TagValues { keys, negated } => (*keys, *negated) = self.with_key()?,
            _ => {}
        }
        let condition = self.after("WHERE", Parser::expression)?;
        Ok(Show { listing, from, condition, rows: self.slice("LIMIT", "OFFSET")? })
    }

    fn listing(&mut self) -> Parsed<Listing> {
        let first = self.keyword();
        if matches!(first.as_str(), "RETENTION" | "FIELD" | "TAG" | "MEASUREMENT" | "CONTINUOUS") {
            self.advance();
        }
        let last = self.keyword();
        let listing = match (first.as_str(), last.as_str()) {
            ("DATABASES", _) => Listing::Databases,
            ("MEASUREMENTS", _) => Listing::Measurements,
            ("SERIES", _) => Listing::Series,
            ("RETENTION", "POLICIES") => Listing::RetentionPolicies,
            ("FIELD", "KEYS") => Listing::FieldKeys,
            ("TAG", "KEYS") => Listing::TagKeys,
            ("TAG", "VALUES") => Listing::TagValues { keys: Vec::new(), negated: false },
            _ if first == last => return self.refuse(&format!("SHOW {first}"), SHOWN),
            _ => return self.refuse(&format!("SHOW {first} {last}"), SHOWN),
        };
        self.advance();
        Ok(listing)
    }

    /// The keys, and whether all others are meant.
    fn with_key(&mut self) -> Parsed<(Vec<Names>, bool)> {
        self.expect("WITH")?;
        self.expect("KEY")?;
        if self.eat("IN") {
            self.expect("(")?;
            let keys = self.list(Parser::names)?;
            self.expect(")")?;
            return Ok((keys, false));
        }
        let negated = ["!=", "<>", "!~"].iter().any(|symbol| self.eat(symbol));
        if !negated && !self.eat("=~") {
            self.expect("=")?;
        }
        Ok((vec![self.names()?], negated))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mistake(text: &str) -> String {
        parse(text, &Parameters::new()).unwrap_err().to_string()
    }

    #[test]
    fn what_is_not_supported_is_named() {
        for (text, named) in [
            ("SELECT a INTO b FROM c", "SELECT INTO is not supported"),
            ("SELECT a FROM (SELECT a FROM b)", "a subquery is not supported"),
            ("drop measurement a", "DROP is not supported"),
            ("CREATE CONTINUOUS QUERY q ON d", "CREATE CONTINUOUS QUERY is not supported"),
            ("CREATE USER a", "CREATE USER is not supported"),
            ("SHOW USERS", "SHOW USERS is not supported"),
            ("SHOW CONTINUOUS QUERIES", "SHOW CONTINUOUS QUERIES is not supported"),
            ("SHOW SERIES CARDINALITY", "CARDINALITY is not supported"),
            ("SELECT a FROM b ORDER BY a", "ORDER BY anything but time is not supported"),
            ("SELECT a\nFROM b GROUP time(1m)", "found \"time\", expected BY at line 2, char 14"),
            ("SELECT a FROM b GROUP BY time(0s)", "above zero"),
            ("SELECT a FROM b WHERE time > 99999999999999w", "neither a number nor a duration"),
            ("SELECT a FROM b WHERE c = $host", "missing parameter"),
        ] {
            assert!(mistake(text).contains(named), "{text}: {}", mistake(text));
        }
    }

    #[test]
    fn a_deep_or_long_expression_is_refused_before_the_stack_is_used_up() {
        for piece in ["(", "- ", "abs(", "a+", "a+(", "distinct "] {
            assert!(mistake(&format!("SELECT {}a FROM b", piece.repeat(5000))).contains("200 deep"), "{piece}");
        }
    }

    #[test]
    fn a_statement_that_is_cut_off_anywhere_is_no_panic() {
        let text = r#"SELECT -mean("ö\"") / 2 AS x, /é\// FROM d.."m" WHERE a::tag !~ /\d/ AND b = 'c\'' /* … */
            GROUP BY time(1h30m, -5µ), * fill(-1.5) ORDER BY time DESC LIMIT 1 SLIMIT 2 tz('UTC');
            SHOW TAG VALUES ON d FROM /m/ WITH KEY IN (a, b) LIMIT 1 -- end"#;
        assert_eq!(parse(text, &Parameters::new()).unwrap().len(), 2);
        let refused = text.char_indices().filter(|(end, _)| parse(&text[..*end], &Parameters::new()).is_err());
        assert!(refused.count() > 100);
    }
}
