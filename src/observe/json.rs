//! Headers as people write them, in a definitions file or in the dashboard's forms.

use serde_json::Value;

use crate::message::HeaderValue;

/// `1` is a whole number and `1.0` is not, as for RabbitMQ.
pub(crate) fn header_value(value: Value) -> HeaderValue {
    match value {
        Value::Null => HeaderValue::Void,
        Value::Bool(value) => value.into(),
        Value::Number(number) => {
            number.as_i128().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), HeaderValue::Int)
        }
        Value::String(text) => text.into(),
        Value::Array(values) => HeaderValue::List(values.into_iter().map(header_value).collect()),
        Value::Object(fields) => {
            HeaderValue::Table(fields.into_iter().map(|(name, value)| (name, header_value(value))).collect())
        }
    }
}
