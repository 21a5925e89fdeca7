use super::*;
use crate::broker::testing::{vhost, with_env};
use crate::model::Fault;

#[test]
fn only_the_last_call_can_be_repeated_and_only_with_its_own_token() {
    with_env(|env, _| {
        let definition = TransactionDefinition {
            name: "t".into(),
            push: Vec::new(),
            pull: Vec::new(),
            start: Default::default(),
            timeout_ms: 1000,
            is_temporary: false,
        };
        let state = TransactionState { token: "first".into(), round: 1, ..Default::default() };
        let (mut transactions, state) = (Transactions::default(), (env.batch.new_id(), state));
        let key = transactions.add(&vhost(), definition, Default::default(), state, env);
        let transaction = &mut transactions[key];
        let call = |token: &str, fingerprint| Presented {
            vhost: "/".into(),
            transaction: "t".into(),
            token: token.into(),
            fingerprint,
        };

        assert!(transaction.check_token(&call("first", 1), env).unwrap().is_none());
        let step = transaction.answer(&call("first", 1), 7, env);
        let repeat = transaction.check_token(&call("first", 1), env).unwrap().unwrap();
        assert_eq!((&repeat.token, repeat.count), (&step.token, 7));
        let mut fault = |call| transaction.check_token(&call, env).err().map(|error| error.fault);
        assert_eq!(fault(call("first", 2)), Some(Fault::StaleToken));
        assert_eq!(fault(call(&step.token, 2)), None);

        transaction.issue_token(env);
        assert!(transaction.check_token(&call(&step.token, 2), env).is_err());
    });
}

#[test]
fn attempts_on_a_stream_are_exact_and_then_never_overstated() {
    let mut position = crate::model::transactions::StreamPosition::default();
    [5, 3, 5].into_iter().for_each(|end| position.end_round(end, false));
    assert_eq!([2, 3, 5].map(|offset| position.failures_at(offset)), [3, 2, 0]);
    position.end_round(4, true);
    assert_eq!(position.failures_at(4), 2);

    (6..1000).for_each(|end| position.end_round(end, false));
    assert_eq!([4, 998].map(|offset| position.failures_at(offset)), [996, 0]);
}
