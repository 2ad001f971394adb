use proptest::{collection::vec, num::f64, prelude::*, test_runner::RngSeed};

use super::{Filter, attr};
use crate::model::limits::{FILTER_BYTES_MAX, FILTER_TERMS_MAX, FILTER_VALUES_MAX};
use crate::model::{Attributes, Value, ValueRef};

fn parse(text: &str) -> Filter {
    text.parse().unwrap()
}

fn error(text: &str) -> String {
    text.parse::<Filter>().unwrap_err().message().to_owned()
}

#[test]
fn not_binds_before_and_before_or() {
    let [a, b, c] = ["a", "b", "c"].map(|name| attr(name).eq(1));
    assert_eq!(
        parse("a=1 OR not b==1 And c=1"),
        a.clone().or((!b.clone()).and(c.clone()))
    );
    assert_eq!(parse("not (a=1 or b=1) and c=1"), (!a.or(b)).and(c));
}

#[test]
fn every_form_is_read() {
    for (text, expected) in [
        ("addr:street <> 'O''Neil'", attr("addr:street").ne("O'Neil")),
        (
            r#""seats ""free""">=-1.5e+2"#,
            attr(r#"seats "free""#).ge(-150),
        ),
        (r#"größe<"M""#, attr("größe").lt("M")),
        (
            "kind not in ('van', 4, TRUE)",
            !attr("kind").is_in([Value::from("van"), 4.into(), true.into()]),
        ),
        ("exists a", attr("a").exists()),
        ("exists(a)", attr("a").exists()),
        ("a not exists", !attr("a").exists()),
    ] {
        assert_eq!(parse(text), expected, "{text}");
    }
}

#[test]
fn a_missing_or_mistyped_attribute_fails_comparisons() {
    let driver = Attributes::new([
        ("seats", ValueRef::Number(4.0)),
        ("zip", ValueRef::Text("01")),
    ])
    .unwrap();
    for text in [
        "seats >= 4 and seats < 5",
        "zip in (1, '01')",
        "zip != 1",
        "not tip = 1",
        "true",
    ] {
        assert!(parse(text).passes(&driver), "{text}");
    }
    for text in [
        "seats > 4",
        "seats = '4'",
        "zip < 2",
        "tip != 1",
        "exists tip",
        "zip in ()",
        "false",
    ] {
        assert!(!parse(text).passes(&driver), "{text}");
    }
}

#[test]
fn errors_point_at_the_place() {
    for (text, cause, place) in [
        (
            "état = free",
            "'text' in quotes",
            "at character 8: état = <HERE>free",
        ),
        ("a = 'b", "never closed", "a = <HERE>'b"),
        ("a = 1 && b = 2", "`and`", "a = 1 <HERE>&& b = 2"),
        ("(a = 1\n", "`)`", "(a = 1 <HERE>"),
        ("a in (1,)", "finite number", "a in (1,<HERE>)"),
        ("a > NaN", "finite number", "a > <HERE>NaN"),
        ("in = 1", "double quotes", "<HERE>in = 1"),
        ("", "name", "at character 1: <HERE>"),
    ] {
        let message = error(text);
        assert!(
            message.contains(cause) && message.ends_with(place),
            "{message}"
        );
    }
}

#[test]
fn oversized_filters_are_refused() {
    assert!(error(&"(".repeat(100_000)).contains("nested"));
    assert!(error(&"not ".repeat(100_000)).contains("nested"));
    assert!(error(&"a = 1 or ".repeat(FILTER_TERMS_MAX)).contains("terms"));
    assert!(error(&format!("a in ({}1)", "1,".repeat(FILTER_VALUES_MAX))).contains("values"));
    assert!(error(&" ".repeat(FILTER_BYTES_MAX + 1)).contains("bytes"));
}

fn any_filter() -> impl Strategy<Value = Filter> {
    let text = || {
        prop_oneof![
            "[a'\"(), é\\\\\n=1]{0,6}",
            "(and|NOT|true|exists|a|b\\.c)",
            any::<String>()
        ]
    };
    let value = || {
        let number = f64::POSITIVE | f64::NEGATIVE | f64::NORMAL | f64::ZERO;
        prop_oneof![
            any::<bool>().prop_map(Value::from),
            number.prop_map(Value::from),
            text().prop_map(Value::from)
        ]
    };
    let condition =
        (text(), value(), vec(value(), 0..3), 0..10).prop_map(|(name, value, values, form)| {
            match form {
                0 => attr(name).eq(value),
                1 => attr(name).ne(value),
                2 => attr(name).lt(value),
                3 => attr(name).le(value),
                4 => attr(name).gt(value),
                5 => attr(name).ge(value),
                6 => attr(name).is_in(values),
                7 => attr(name).exists(),
                8 => Filter::And(Vec::new()),
                _ => Filter::Or(Vec::new()),
            }
        });
    condition.prop_recursive(4, 16, 3, |part| {
        prop_oneof![
            vec(part.clone(), 2..4).prop_map(Filter::And),
            vec(part.clone(), 2..4).prop_map(Filter::Or),
            part.prop_map(|part| !part),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn printing_round_trips_and_any_prefix_is_read_or_refused(filter in any_filter()) {
        let text = filter.to_string();
        prop_assert_eq!(parse(&text), filter);
        for (end, _) in text.char_indices().take(100) {
            if let Err(error) = text[..end].parse::<Filter>() {
                prop_assert!(error.message().contains("<HERE>") && !error.message().contains('\n'));
            }
        }
    }
}
