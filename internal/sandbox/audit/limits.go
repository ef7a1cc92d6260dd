package audit

import "time"

const (
	// lockTimeout is how long an audit waits for others that are adding to the same file, as under Terragrunt.
	lockTimeout = time.Minute
	// room is the space that has to be free for a draft to grow, before the host starts. A large draft has 4 KiB.
	room = 16 << 10
)

// How many entries in one directory make the directory the entry.
const (
	// severalReads is for the files directly in a directory, and for all below a directory of the project.
	// The next run will read a third.
	severalReads = 2
	// many is for other directories, and for writes, where a wide entry costs more.
	many = 4
	// tooManyToReview is for reads in the subdirectories of the plugin's own directory.
	tooManyToReview = 13
)
