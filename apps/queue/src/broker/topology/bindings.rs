//! Bindings.

use plainsail_amqp::wire::FieldTable;

use super::{Destination, Topology};
use crate::broker::env::Batch;
use crate::model::{BindingDefinition, Error, ExchangeKey, QueueKey, arguments};
use crate::store::Id;

/// What makes two bindings of one source the same: destination, key and encoded arguments.
pub(super) type Identity = (Destination, String, Vec<u8>);

/// A binding's source and destination.
type Ends = (ExchangeKey, Destination);

pub struct Binding {
    pub source: ExchangeKey,
    pub destination: Destination,
    pub key: String,
    pub arguments: FieldTable,
    encoded_arguments: Vec<u8>,
    is_stored: bool,
}

impl Topology {
    pub fn binding(&self, id: Id) -> Option<&Binding> {
        self.bindings.get(&id)
    }

    pub fn binding_ids_from(&self, key: ExchangeKey) -> impl Iterator<Item = Id> {
        self.exchanges[key].outgoing.values().copied()
    }

    /// Those that lead from an exchange.
    pub fn bindings_from(&self, key: ExchangeKey) -> impl Iterator<Item = &Binding> {
        self.binding_ids_from(key).map(|id| &self.bindings[&id])
    }

    pub fn binding_ids_to(&self, to: Destination) -> impl Iterator<Item = Id> {
        let from_first = self.bindings_by_destination.range((to, Id::default())..);
        from_first.take_while(move |found| found.0 == to).map(|found| found.1)
    }

    pub fn find_binding(&self, ends: Ends, like: &BindingDefinition) -> Result<Option<Id>, Error> {
        let identity = (ends.1, like.key.clone(), arguments::canonical(&like.arguments)?);
        Ok(self.exchanges[ends.0].outgoing.get(&identity).copied())
    }

    /// Whether `add_binding` would take it.
    pub fn check_binding(
        &self,
        source: ExchangeKey,
        wanted: &BindingDefinition,
    ) -> Result<(), Error> {
        self.exchanges[source].router.check(&wanted.key, &wanted.arguments)
    }

    /// It must not exist yet.
    pub fn add_binding(
        &mut self,
        id: Id,
        (source, destination): Ends,
        BindingDefinition { key, arguments, .. }: &BindingDefinition,
        is_stored: bool,
    ) -> Result<(), Error> {
        let encoded_arguments = arguments::canonical(arguments)?;
        let exchange = &mut self.exchanges[source];
        exchange.router.add(id, destination, key, arguments)?;
        exchange.outgoing.insert((destination, key.clone(), encoded_arguments.clone()), id);
        self.bindings_by_destination.insert((destination, id));
        let (key, arguments) = (key.clone(), arguments.clone());
        let binding = Binding { source, destination, key, arguments, encoded_arguments, is_stored };
        self.bindings.insert(id, binding);
        Ok(())
    }

    pub fn remove_bindings_to(&mut self, to: Destination, batch: &mut Batch) -> Vec<QueueKey> {
        self.remove_bindings(self.binding_ids_to(to).collect(), batch)
    }

    /// An auto-delete exchange goes with its last binding, which may take further bindings along.
    /// Returns the delay queues of all exchanges that go.
    pub fn remove_bindings(&mut self, mut ids: Vec<Id>, batch: &mut Batch) -> Vec<QueueKey> {
        let mut delay_queues = Vec::new();
        while let Some(id) = ids.pop() {
            let Some(binding) = self.bindings.remove(&id) else { continue };
            batch.undeclare(binding.is_stored.then_some(id));
            self.bindings_by_destination.remove(&(binding.destination, id));
            let Some(exchange) = self.exchanges.get_mut(binding.source) else { continue };
            exchange.router.remove(id, &binding.key);
            exchange.outgoing.remove(&(
                binding.destination,
                binding.key,
                binding.encoded_arguments,
            ));
            if exchange.definition.auto_delete && !exchange.has_bindings() {
                ids.extend(self.unlink_exchange(binding.source, &mut delay_queues, batch));
            }
        }
        delay_queues
    }
}
