package policy

// maxKeys is the most keys that a rule and the top of the file may have together. A real rule has a dozen,
// and those of its set. The TOML library compares each key with all before it, which takes minutes for 100,000.
const maxKeys = 1000
