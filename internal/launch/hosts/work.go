package hosts

import (
	"cmp"
	"slices"
	"strings"
)

// Work is what a host's command does, which decides how it can be stopped without loss.
type Work int

// The kinds of work.
const (
	UnknownWork Work = iota // the host is not Terraform, OpenTofu or Packer
	Reading                 // it changes no resource and heeds no interrupt, and a provider's death fails it
	Planning                // it changes nothing, and two interrupts cancel it
	Refreshing              // it changes only the state
	Applying                // it may do anything
	Building                // it is Packer's
)

// ChangesState reports whether the host records what its providers reply.
func (w Work) ChangesState() bool { return w == Refreshing || w == Applying }

// readingCommands also has those that start no provider, and "" for flags alone, as in `terraform -version`.
var readingCommands = []string{
	"validate", "show", "providers", "graph", "console", "state", "import",
	"", "fmt", "get", "init", "metadata", "output", "version", "workspace",
}

// WorkOf says what a program does when it is given args, which start with its own name.
func WorkOf(p Program, args []string) Work {
	switch {
	case !Classify(p, nil).IsHost():
		return UnknownWork
	case strings.HasPrefix(productName(p), "packer"):
		return Building
	case !IsTerraform(p):
		return UnknownWork
	}
	var command string
	for _, arg := range args[min(1, len(args)):] {
		if !strings.HasPrefix(arg, "-") { // such as -chdir=DIR
			command = cmp.Or(command, arg)
		}
	}
	switch {
	case slices.Contains(readingCommands, command):
		return Reading
	case command == "plan":
		return Planning
	case command == "refresh":
		return Refreshing
	}
	return Applying
}
