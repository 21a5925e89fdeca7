//! Topic patterns: the tree has to agree with a plain matcher. The first line is the key.

#![no_main]

#[path = "../../apps/queue/src/broker/topology"]
mod model {
    // The tree is private to the broker, so its source is compiled in here.
    mod topic;

    type NameMap<V> = std::collections::HashMap<Vec<u8>, V>;

    fn words(text: &[u8]) -> Vec<&[u8]> {
        if text.is_empty() { Vec::new() } else { text.split(|&byte| byte == b'.').collect() }
    }

    fn matches(pattern: &[u8], key: &[u8]) -> bool {
        let key = words(key);
        // Whether the pattern so far matches each prefix of the key.
        let mut prefixes: Vec<_> = (0..=key.len()).map(|length| length == 0).collect();
        for word in words(pattern) {
            let extends = |length: usize| match word {
                b"#" => prefixes[..=length].contains(&true),
                _ => {
                    length > 0 && prefixes[length - 1] && (word == b"*" || word == key[length - 1])
                }
            };
            prefixes = (0..=key.len()).map(extends).collect();
        }
        prefixes[key.len()]
    }

    pub fn compare(key: &[u8], patterns: &[&[u8]]) {
        let mut tree = topic::TopicTree::new();
        patterns.iter().enumerate().for_each(|(name, pattern)| tree.add(pattern, name, name));
        for removed in [0, patterns.len() / 2] {
            (0..removed).for_each(|name| tree.remove(patterns[name], &name));
            let mut found = Vec::new();
            tree.find(key, |&name| found.push(name));
            found.sort_unstable();
            let expected = (removed..patterns.len()).filter(|&name| matches(patterns[name], key));
            assert_eq!(found, expected.collect::<Vec<_>>());
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines: Vec<_> = input[..input.len().min(255)].split(|&byte| byte == b'\n').collect();
    model::compare(lines[0], &lines[1..]);
});
