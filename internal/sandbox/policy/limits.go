package policy

// maxKeys is the most keys that a rule and the top of the file may have together. A real rule has a dozen,
// and those of its set. The TOML library compares each key with all before it, which takes minutes for 100,000.
const maxKeys = 1000

// maxOutputs bounds Policy.Outputs, which travels to each launch in a variable. A real policy has two or three.
const maxOutputs = 16
