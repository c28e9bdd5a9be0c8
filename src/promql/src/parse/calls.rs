//! What each function's name stands for in a plan.

use std::f64::consts::PI;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use promql_parser::parser::{Call, Expr};

use super::lower::{Lowering, expected};
use super::{Result, dialect};
use crate::plan::{Fold, LabelSource, Node, Order, Over, Scalar, Source, Vector};
use crate::{Labels, QueryError, reduce};

impl Lowering {
    /// The library has checked the number of arguments.
    pub(super) fn call(&mut self, call: &Call) -> Result<Node> {
        let name = call.func.name;
        if call.func.experimental {
            return Err(QueryError::Experimental(name.to_owned()));
        }
        let arguments: Vec<&Expr> = call.args.args.iter().map(|arg| &**arg).collect();
        let scalar = match (name, arguments.as_slice()) {
            ("pi", []) => Scalar::Number(PI),
            ("time", []) => Scalar::Time,
            ("scalar", [of]) => Scalar::Of(self.vector(of)?),
            (dialect::LOWEST, each) => self.extreme(Fold::Min, each)?,
            (dialect::HIGHEST, each) => self.extreme(Fold::Max, each)?,
            _ => return self.vector_call(name, &arguments).map(Node::Vector),
        };
        Ok(Node::Scalar(scalar))
    }

    fn extreme(&mut self, fold: Fold, arguments: &[&Expr]) -> Result<Scalar> {
        let each = (arguments.iter()).map(|of| Ok(reduce::to_one_series(*self.vector(of)?)));
        Ok(Scalar::Extreme(fold, each.collect::<Result<_>>()?))
    }

    fn vector_call(&mut self, name: &str, arguments: &[&Expr]) -> Result<Vector> {
        if let Some(function) = of_each_value(name) {
            let of = match arguments {
                [of] => self.vector(of)?,
                _ => Box::new(Vector::Of(Scalar::Time)),
            };
            return Ok(Vector::Map(function, of));
        }
        if let (Some(function), [range]) = (of_a_range(name), arguments) {
            return Ok(Vector::Over(function, self.range(range)?));
        }
        let number = Scalar::Number;
        Ok(match (name, arguments) {
            ("vector", [of]) => Vector::Of(self.scalar(of)?),
            ("timestamp", [of]) => Vector::Timestamp(self.vector(of)?),
            ("sort", [of]) => Vector::Sort(Order::Rising, self.vector(of)?),
            ("sort_desc", [of]) => Vector::Sort(Order::Falling, self.vector(of)?),
            ("round", [of]) => Vector::Round(self.vector(of)?, number(1.0)),
            ("round", [of, to]) => Vector::Round(self.vector(of)?, self.scalar(to)?),
            ("clamp", [of, min, max]) => {
                Vector::Clamp(self.vector(of)?, self.scalar(min)?, self.scalar(max)?)
            }
            ("clamp_min", [of, min]) => {
                Vector::Clamp(self.vector(of)?, self.scalar(min)?, number(f64::INFINITY))
            }
            ("clamp_max", [of, max]) => {
                Vector::Clamp(self.vector(of)?, number(-f64::INFINITY), self.scalar(max)?)
            }
            ("predict_linear", [of, ahead]) => {
                Vector::Over(Over::Predict(self.scalar(ahead)?), self.range(of)?)
            }
            ("quantile_over_time", [rank, of]) => {
                Vector::Over(Over::Quantile(self.scalar(rank)?), self.range(of)?)
            }
            ("histogram_quantile", [rank, of]) => {
                Vector::HistogramQuantile(self.scalar(rank)?, self.vector(of)?)
            }
            ("histogram_fraction", [from, to, of]) => {
                Vector::HistogramFraction(self.scalar(from)?, self.scalar(to)?, self.vector(of)?)
            }
            ("absent", [of]) => self.absent(of)?,
            ("absent_over_time", [of]) => self.absent_over_time(of)?,
            ("label_replace" | "label_join", [of, target, rest @ ..]) => Vector::Relabel(
                self.vector(of)?,
                self.label_name(target)?,
                Box::new(self.label_source(name, rest)?),
            ),
            _ if name.starts_with("histogram_") => {
                return Err(QueryError::NativeHistograms(name.to_owned()));
            }
            _ => return Err(QueryError::invalid(format!("`{name}` is not supported"))),
        })
    }

    fn absent(&mut self, of: &Expr) -> Result<Vector> {
        let of = self.vector(of)?;
        let labels = match &*of {
            Vector::Select(select) => self.selectors[select.selector].implied_labels(),
            _ => Labels::default(),
        };
        Ok(Vector::Absent(of, labels))
    }

    fn absent_over_time(&mut self, of: &Expr) -> Result<Vector> {
        let range = self.range(of)?;
        let labels = match range.source {
            Source::Selector(index) => self.selectors[index].implied_labels(),
            Source::Subquery { .. } => Labels::default(),
        };
        let present = Vector::Over(Over::Fold(Fold::Present), range);
        Ok(Vector::Absent(Box::new(present), labels))
    }

    fn label_source(&mut self, function: &str, arguments: &[&Expr]) -> Result<LabelSource> {
        match (function, arguments) {
            ("label_replace", [template, label, pattern]) => {
                let pattern = self.text(pattern)?;
                Ok(LabelSource::Replace {
                    label: self.text(label)?,
                    pattern: self.patterns.compile(&pattern)?,
                    template: self.text(template)?,
                })
            }
            (_, [separator, labels @ ..]) => Ok(LabelSource::Join {
                separator: self.text(separator)?,
                labels: (labels.iter().map(|l| self.label_name(l))).collect::<Result<_>>()?,
            }),
            _ => Err(expected("a separator")),
        }
    }
}

fn of_each_value(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "abs" => f64::abs,
        "ceil" => f64::ceil,
        "floor" => f64::floor,
        "sgn" => |v| if v == 0.0 { v } else { v.signum() },
        "sqrt" => f64::sqrt,
        "exp" => f64::exp,
        "ln" => f64::ln,
        "log2" => f64::log2,
        "log10" => f64::log10,
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tan" => f64::tan,
        "asin" => f64::asin,
        "acos" => f64::acos,
        "atan" => f64::atan,
        "sinh" => f64::sinh,
        "cosh" => f64::cosh,
        "tanh" => f64::tanh,
        "asinh" => f64::asinh,
        "acosh" => f64::acosh,
        "atanh" => f64::atanh,
        "deg" => f64::to_degrees,
        "rad" => f64::to_radians,
        "minute" => |v| in_utc(v, DateTime::minute),
        "hour" => |v| in_utc(v, DateTime::hour),
        "day_of_week" => |v| in_utc(v, |time| time.weekday().to_sunday_zero_offset()),
        "day_of_month" => |v| in_utc(v, DateTime::day),
        "day_of_year" => |v| in_utc(v, DateTime::day_of_year),
        "days_in_month" => |v| in_utc(v, DateTime::days_in_month),
        "month" => |v| in_utc(v, DateTime::month),
        "year" => |v| in_utc(v, DateTime::year),
        _ => return None,
    })
}

fn in_utc<T: Into<f64>>(seconds: f64, part: fn(DateTime) -> T) -> f64 {
    match Timestamp::from_second(seconds as i64) {
        Ok(time) if !seconds.is_nan() => part(Offset::UTC.to_datetime(time)).into(),
        _ => f64::NAN,
    }
}

fn of_a_range(name: &str) -> Option<Over> {
    Some(match name {
        "rate" => Over::Rate,
        "increase" => Over::Increase,
        "delta" => Over::Delta,
        "irate" => Over::InstantRate,
        "idelta" => Over::InstantDelta,
        "deriv" => Over::Derivative,
        "changes" => Over::Changes,
        "resets" => Over::Resets,
        "first_over_time" => Over::First,
        "last_over_time" => Over::Last,
        "sum_over_time" => Over::Fold(Fold::Sum),
        "avg_over_time" => Over::Fold(Fold::Average),
        "min_over_time" => Over::Fold(Fold::Min),
        "max_over_time" => Over::Fold(Fold::Max),
        "count_over_time" => Over::Fold(Fold::Count),
        "present_over_time" => Over::Fold(Fold::Present),
        "stddev_over_time" => Over::Fold(Fold::Deviation),
        "stdvar_over_time" => Over::Fold(Fold::Variance),
        _ => return None,
    })
}
