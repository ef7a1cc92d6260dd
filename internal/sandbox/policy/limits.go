package policy

// maxKeys is the most keys that a rule and the top of the file may have together. A real rule has a dozen,
// and those of its set. The TOML library compares each key with all before it, which takes minutes for 100,000.
const maxKeys = 1000

// maxOutputs bounds Policy.Outputs, which travels to each launch in a variable. A real policy has two or three.
const maxOutputs = 16

// maxWrites bounds the bytes of Policy.Writes, for the same reason. Past it, a plugin counts as able to make any link
// that changes in mid-run.
const maxWrites = 8 << 10
