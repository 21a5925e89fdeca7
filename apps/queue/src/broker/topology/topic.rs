//! Topic patterns, in a tree of words. `*` stands for one word and `#` for any number.
//!
//! A key is matched against all paths at once, a word at a time, so no pattern of `#`s can cost more
//! than the words of the key times the nodes of the tree.

use std::collections::BTreeMap;

use slotmap::{DefaultKey, SlotMap};

use crate::model::NameMap;

pub struct TopicTree<K, V> {
    nodes: SlotMap<DefaultKey, Node<K, V>>,
    root: DefaultKey,
    /// Counts the words matched so far, to mark the nodes that are already in `reached`.
    step: u64,
    reached: Vec<DefaultKey>,
    reached_before: Vec<DefaultKey>,
}

struct Node<K, V> {
    children: NameMap<DefaultKey>,
    /// The children for `*` and `#`, which routing would otherwise look up at every node.
    wildcards: [Option<DefaultKey>; 2],
    /// This node is a `#`, so it takes any further word too.
    repeats: bool,
    reached_in_step: u64,
    values: BTreeMap<K, V>,
}

impl<K, V> Node<K, V> {
    fn new(repeats: bool) -> Self {
        let (children, wildcards, values) = Default::default();
        Node { children, wildcards, repeats, reached_in_step: 0, values }
    }

    fn set_child(&mut self, word: &[u8], child: Option<DefaultKey>) {
        match child {
            Some(child) => self.children.insert(word.into(), child),
            None => self.children.remove(word),
        };
        if let b"*" | b"#" = word {
            self.wildcards[usize::from(word == b"#")] = child;
        }
    }
}

/// The empty key has no words, but `a.` has two.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

impl<K: Ord, V> TopicTree<K, V> {
    pub fn new() -> Self {
        let mut nodes = SlotMap::new();
        let root = nodes.insert(Node::new(false));
        TopicTree { nodes, root, step: 0, reached: Vec::new(), reached_before: Vec::new() }
    }

    pub fn add(&mut self, pattern: &[u8], name: K, value: V) {
        let mut node = self.root;
        for word in words(pattern) {
            node = self.nodes[node].children.get(word).copied().unwrap_or_else(|| {
                let child = self.nodes.insert(Node::new(word == b"#"));
                self.nodes[node].set_child(word, Some(child));
                child
            });
        }
        self.nodes[node].values.insert(name, value);
    }

    /// The value must have been added under `pattern`.
    pub fn remove(&mut self, pattern: &[u8], name: &K) {
        let mut path = Vec::new();
        let mut node = self.root;
        for word in words(pattern) {
            path.push((node, word));
            node = self.nodes[node].children[word];
        }
        self.nodes[node].values.remove(name);
        while self.nodes[node].values.is_empty()
            && self.nodes[node].children.is_empty()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes.remove(node);
            self.nodes[parent].set_child(word, None);
            node = parent;
        }
    }

    /// Calls `found` once for each value whose pattern matches `key`. Returns how many nodes it visited.
    pub fn find(&mut self, key: &[u8], found: impl FnMut(&V)) -> usize {
        let mut visits = 0;
        self.step += 1;
        self.reached.clear();
        self.reach(Some(self.root));
        for word in words(key) {
            self.step += 1;
            let mut before =
                std::mem::replace(&mut self.reached, std::mem::take(&mut self.reached_before));
            visits += before.len();
            for key in before.drain(..) {
                let node = &self.nodes[key];
                let (exact, [any, _]) = (node.children.get(word).copied(), node.wildcards);
                [node.repeats.then_some(key), exact, any]
                    .into_iter()
                    .for_each(|next| self.reach(next));
            }
            self.reached_before = before;
        }
        self.reached.iter().flat_map(|&node| self.nodes[node].values.values()).for_each(found);
        visits
    }

    /// Marks a node, and the `#`s after it, which may stand for no word at all.
    fn reach(&mut self, mut next: Option<DefaultKey>) {
        while let Some(key) = next
            && std::mem::replace(&mut self.nodes[key].reached_in_step, self.step) != self.step
        {
            self.reached.push(key);
            [_, next] = self.nodes[key].wildcards;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            ([b"#", rest @ ..], _) => (0..=key.len()).any(|taken| matches(rest, &key[taken..])),
            ([wanted, rest @ ..], [word, later @ ..]) => {
                (*wanted == b"*" || wanted == word) && matches(rest, later)
            }
            (_, []) => false,
        }
    }

    fn split(text: &str) -> Vec<&[u8]> {
        words(text.as_bytes()).collect()
    }

    fn found(tree: &mut TopicTree<usize, usize>, key: &str) -> Vec<usize> {
        let mut found = Vec::new();
        tree.find(key.as_bytes(), |&value| found.push(value));
        found.sort_unstable();
        found
    }

    #[test]
    fn agrees_with_backtracking_while_patterns_come_and_go() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = || {
                let length = random.usize(..6);
                let word = |_| ["a", "b", "", "*", "#", "a#"][random.usize(..6)];
                (0..length).map(word).collect::<Vec<_>>().join(".")
            };
            let mut tree = TopicTree::new();
            let mut patterns = BTreeMap::new();
            for name in 0..60 {
                tree.add(patterns.entry(name).or_insert(text()).as_bytes(), name, name);
                if let Some(pattern) = patterns.remove(&(name / 3)) {
                    tree.remove(pattern.as_bytes(), &(name / 3));
                }
                let key = text();
                let expected =
                    patterns.iter().filter(|entry| matches(&split(entry.1), &split(&key)));
                let expected: Vec<_> = expected.map(|entry| *entry.0).collect();
                assert_eq!(found(&mut tree, &key), expected, "seed {seed}, key {key:?}");
            }
            patterns.iter().for_each(|(name, pattern)| tree.remove(pattern.as_bytes(), name));
            assert_eq!(tree.nodes.len(), 1, "seed {seed}: removal leaves nodes behind");
        }
    }

    #[test]
    fn a_pattern_of_many_hashes_does_not_explode() {
        let mut tree = TopicTree::new();
        tree.add(format!("{}b", "#.a.".repeat(60)).as_bytes(), 1, 1);
        assert_eq!(found(&mut tree, &["a"; 127].join(".")), [0; 0]);
        assert_eq!(found(&mut tree, &format!("{}b", "a.".repeat(126))), [1]);
    }
}
