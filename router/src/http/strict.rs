//! Reads JSON types as OpenAPI defines them, where serde would be laxer or stricter.

use std::{
    fmt::{self, Formatter},
    marker::PhantomData,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Unexpected, Visitor, value::MapAccessDeserializer},
};

/// A struct that must be given as an object. Serde would also fill it from an array, by position.
pub struct Keyed<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Object<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Object<T> {
            type Value = T;

            fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(members))
            }
        }

        from.deserialize_map(Object(PhantomData)).map(Self)
    }
}

/// Reads an integer as OpenAPI defines one: `5.0` is as good as `5`, and the top bit is the sign.
pub fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(from: D) -> Result<Option<T>, D::Error> {
    struct Whole;

    impl<'de> Visitor<'de> for Whole {
        type Value = Option<u64>;

        fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
            f.write_str("a whole number, 0 or more")
        }

        fn visit_none<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
            from.deserialize_u64(self)
        }

        fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
            Ok(Some(number))
        }

        fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
            if number < 0.0 || number.fract() != 0.0 {
                return Err(E::invalid_value(Unexpected::Float(number), &self));
            }
            Ok(Some(number as u64))
        }
    }

    let narrow = |number: u64| {
        let signed = number
            .checked_mul(2)
            .is_some_and(|n| T::try_from(n).is_ok());
        let narrowed = T::try_from(number).ok().filter(|_| signed);
        narrowed.ok_or_else(|| de::Error::custom("the number is too large"))
    };
    from.deserialize_option(Whole)?.map(narrow).transpose()
}
