//! A store of recent samples, and a PromQL evaluator over it.
