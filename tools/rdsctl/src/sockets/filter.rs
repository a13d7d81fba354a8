// SPDX-License-Identifier: GPL-2.0

//! The expressions of ss(8) for addresses and ports.

use super::pattern::{self, Pattern};
use crate::hosts::Family;
use anyhow::{bail, ensure, Context, Result};
use std::{cmp::Ordering, iter::Peekable, net::SocketAddr, vec};

const OPERATOR_CHARACTERS: &str = "!=<>&|";
/// Parsing recurses, so the stack sets a limit.
const MAX_DEPTH: usize = 100;

#[derive(Debug)]
pub enum Filter {
    /// With no parts, it admits every socket.
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Host(End, Pattern),
    /// The port compares with this one in one of these ways.
    Port(End, &'static [Ordering], u16),
}

#[derive(Clone, Copy, Debug)]
pub enum End {
    Local,
    Peer,
}

impl Filter {
    /// The words are joined, so an expression can be one argument or many.
    pub fn parse(words: &[String], family: Family) -> Result<Self> {
        let text = words.join(" ");
        let tokens = tokens(&text);
        match tokens[..] {
            [] => return Ok(Self::All(Vec::new())),
            [port] if port.bytes().all(|byte| byte.is_ascii_digit()) => {
                return Ok(Self::Port(
                    End::Local,
                    &[Ordering::Equal],
                    pattern::port(port)?,
                ));
            }
            _ => {}
        }
        let mut parser = Parser {
            tokens: tokens.into_iter().peekable(),
            family,
        };
        let filter = parser.any(0)?;
        ensure!(parser.tokens.next().is_none(), "a \")\" has no \"(\"");
        Ok(filter)
    }

    /// As for ss, an end that a socket lacks has port 0.
    pub fn admits(&self, local: Option<SocketAddr>, peer: Option<SocketAddr>) -> bool {
        let address = |end: &End| match end {
            End::Local => local,
            End::Peer => peer,
        };
        match self {
            Self::All(parts) => parts.iter().all(|part| part.admits(local, peer)),
            Self::Any(parts) => parts.iter().any(|part| part.admits(local, peer)),
            Self::Not(part) => !part.admits(local, peer),
            Self::Host(end, pattern) => pattern.admits(address(end)),
            Self::Port(end, orders, port) => {
                orders.contains(&address(end).map_or(0, |end| end.port()).cmp(port))
            }
        }
    }
}

/// Operators and parentheses need no space around them.
fn tokens(text: &str) -> Vec<&str> {
    let is_operator = |c| OPERATOR_CHARACTERS.contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let is_pair = ["==", "!=", "<=", ">=", "&&", "||"]
            .iter()
            .any(|pair| rest.starts_with(pair));
        let ends_a_word = |c: char| c.is_whitespace() || is_operator(c) || "()".contains(c);
        let length = match first {
            _ if is_pair => 2,
            _ if ends_a_word(first) => 1,
            _ => rest.find(ends_a_word).unwrap_or(rest.len()),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

fn comparison(token: &str) -> Option<&'static [Ordering]> {
    use Ordering::{Equal, Greater, Less};
    Some(match token {
        "=" | "==" | "eq" => &[Equal],
        "!=" | "ne" | "neq" => &[Less, Greater],
        "<" | "lt" => &[Less],
        ">" | "gt" => &[Greater],
        "<=" | "le" | "leq" => &[Less, Equal],
        ">=" | "ge" | "geq" => &[Greater, Equal],
        _ => return None,
    })
}

fn is_or(token: &str) -> bool {
    matches!(token, "or" | "|" | "||")
}

fn is_and(token: &str) -> bool {
    matches!(token, "and" | "&" | "&&")
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    family: Family,
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Result<Filter> {
        let mut parts = vec![self.all(depth)?];
        while self.tokens.next_if(|token| is_or(token)).is_some() {
            parts.push(self.all(depth)?);
        }
        Ok(Filter::Any(parts))
    }

    /// Two conditions with nothing between them must both hold.
    fn all(&mut self, depth: usize) -> Result<Filter> {
        let mut parts = vec![self.condition(depth)?];
        while self
            .tokens
            .peek()
            .is_some_and(|&token| token != ")" && !is_or(token))
        {
            self.tokens.next_if(|token| is_and(token));
            parts.push(self.condition(depth)?);
        }
        Ok(Filter::All(parts))
    }

    fn condition(&mut self, depth: usize) -> Result<Filter> {
        ensure!(depth < MAX_DEPTH, "it is nested too deeply");
        match self
            .tokens
            .next()
            .context("a condition is missing at its end")?
        {
            "not" | "!" => Ok(Filter::Not(self.condition(depth + 1)?.into())),
            "(" => {
                let inner = self.any(depth + 1)?;
                self.tokens.next().context("a \"(\" has no \")\"")?;
                Ok(inner)
            }
            name @ "src" => self.host(name, End::Local),
            name @ "dst" => self.host(name, End::Peer),
            name @ "sport" => self.port(name, End::Local),
            name @ "dport" => self.port(name, End::Peer),
            other => bail!("expected src, dst, sport or dport, but found \"{other}\""),
        }
    }

    fn host(&mut self, name: &str, end: End) -> Result<Filter> {
        let orders = self.comparison();
        let text = self.operand(name, "an address")?;
        let filter = Filter::Host(end, Pattern::parse(text, self.family)?);
        match orders {
            [Ordering::Equal] => Ok(filter),
            [Ordering::Less, Ordering::Greater] => Ok(Filter::Not(filter.into())),
            _ => bail!("{name} takes only = and !=, since addresses have no order"),
        }
    }

    fn port(&mut self, name: &str, end: End) -> Result<Filter> {
        let orders = self.comparison();
        let text = pattern::without_family(self.operand(name, "a port")?).1;
        match text.strip_prefix(':').unwrap_or(text) {
            "*" if orders == [Ordering::Equal] => Ok(Filter::All(Vec::new())),
            port => Ok(Filter::Port(end, orders, pattern::port(port)?)),
        }
    }

    fn comparison(&mut self) -> &'static [Ordering] {
        let token = self.tokens.next_if(|token| comparison(token).is_some());
        token.and_then(comparison).unwrap_or(&[Ordering::Equal])
    }

    fn operand(&mut self, name: &str, what: &str) -> Result<&'a str> {
        let is_word = |token: &&str| {
            let is_sign =
                token.starts_with(|c| OPERATOR_CHARACTERS.contains(c) || "()".contains(c));
            !(is_sign || is_or(token) || is_and(token))
        };
        let token = self.tokens.next_if(is_word);
        token.with_context(|| format!("{name} needs {what}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each has a letter, its own end and its peer's.
    const SOCKETS: [(char, &str, &str); 5] = [
        ('a', "192.0.2.1:4000", ""),
        ('b', "192.0.2.1:4001", "198.51.100.7:22"),
        ('c', "127.0.0.1:4002", "127.0.0.1:4000"),
        ('d', "[2001:db8::1]:4000", "[2001:db8:1::2]:80"),
        ('e', "", ""),
    ];

    fn parse(text: &str) -> Result<Filter> {
        Filter::parse(&[text.into()], Family::default())
    }

    fn expect(cases: &[(&str, &str)]) {
        for (text, expected) in cases {
            let filter = parse(text).unwrap();
            let admitted = SOCKETS
                .iter()
                .filter(|(_, local, peer)| filter.admits(local.parse().ok(), peer.parse().ok()));
            assert_eq!(
                String::from_iter(admitted.map(|each| each.0)),
                *expected,
                "{text}"
            );
        }
    }

    #[test]
    fn ports_are_compared_in_every_spelling() {
        expect(&[
            ("", "abcde"),
            ("4000", "ad"),
            ("sport :4000", "ad"),
            ("sport=4000", "ad"),
        ]);
        expect(&[
            ("dport = inet::22", "b"),
            ("dport 0", "ae"),
            ("sport = :*", "abcde"),
        ]);
        for (spellings, expected) in [
            ("= == eq", "b"),
            ("!= ne neq", "acde"),
            ("< lt", "ade"),
            ("> gt", "c"),
            ("<= le leq", "abde"),
            (">= ge geq", "bc"),
        ] {
            for operator in spellings.split(' ') {
                expect(&[(&format!("sport {operator} :4001"), expected)]);
            }
        }
    }

    #[test]
    fn hosts_have_prefixes_ports_and_wildcards() {
        expect(&[
            ("src 192.0.2.1", "ab"),
            ("src = 192.0.2.1:4001", "b"),
            ("src != 192.0.2.1", "cde"),
            ("src 192.0.2.1:*", "ab"),
            ("src 192.0.2.128/24", "ab"),
            ("src 192.0.2.128/25", ""),
            ("dst 198.51/16:22", "b"),
            ("src :4000", "ad"),
            ("src *:4000", "ad"),
            ("src inet:*:4000", "a"),
            ("src inet6:*", "d"),
            ("dst *", "abcde"),
            ("src 0.0.0.0/0", "abc"),
            ("src [2001:db8::1]:4000", "d"),
            ("src 2001:db8::1", "d"),
            ("dst 2001:db8::/32", "d"),
            ("dst [2001:db8::/48]", ""),
            ("dst [2001:db8::]/32:80", "d"),
            ("src [::ffff:192.0.2.1]", "ab"),
            ("src localhost:4002", "c"),
        ]);
    }

    #[test]
    fn not_binds_tighter_than_and_and_that_than_or() {
        expect(&[
            ("sport 4002 or sport 4000 and dport 80", "cd"),
            ("(sport 4002 || sport 4000) && dport 80", "d"),
            ("sport 4000 dport 80 | sport 4001", "bd"),
            ("not sport 4000 and src 192.0.2.1", "b"),
            ("!(sport 4000 & src 192.0.2.1)", "bcde"),
            ("!!sport 4001", "b"),
        ]);
    }

    #[test]
    fn a_bad_filter_is_refused_with_the_reason() {
        for (text, reason) in [
            ("65536", "\"65536\" is not a port"),
            ("sport = :no-such-service", "is not a port"),
            ("sport > *", "\"*\" is not a port"),
            ("sport 192.0.2.1:80", "is not a port"),
            ("sport", "sport needs a port"),
            ("dst and sport 1", "dst needs an address"),
            ("src > 192.0.2.1", "only = and !="),
            ("src 192.0.2.1/33", "from 0 to 32"),
            ("src 192.0.2", "is not an address"),
            ("src 192.0.2.256", "is not an address"),
            ("src [::1", "has no \"]\""),
            ("src [::1]80", "expected :PORT"),
            ("src 192.0.2.1:", "\"\" is not a port"),
            ("src inet6:192.0.2.1", "not of that family"),
            ("src */8", "takes no prefix"),
            ("( sport 1", "has no \")\""),
            ("sport 1 )", "has no \"(\""),
            ("sport 1 or", "missing at its end"),
            ("state established", "found \"state\""),
            ("4000 4001", "found \"4000\""),
            (&"(".repeat(100_000), "nested too deeply"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(reason), "{text:.40}: {error}");
        }
    }
}
