package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Message is what one of shim's processes tells the next. It travels in three ways:
//
//	from a run to its watcher          on a socket
//	from the watcher to a wrapper      in variables: Entries and Received
//	from a run to any shim below it    as a Handover: see handover.go
type Message struct {
	Config Config

	// For a wrapper that the watcher starts:
	Launch int    // its number in the run
	Argv0  string // what the host chose

	// For the watcher:
	Args []string // the host's
}

const (
	// guardStart starts a guard line. It has the form of a malformed setting, at which every release stops, and quotes it.
	guardStart = "SHIM_OFFLINE=/// "
	otherBuild = "the enclosing run has isolation or a wrapper and is of another build of shim"
)

// guardNames start the lines by which any release's message says that plugins must not start without it.
var guardNames = []string{"SHIM_OFFLINE", "SHIM_TMPFS", "TF_PLUGIN_WRAPPER"}

// Encode returns the message as up to three lines. Only this build can read the last, so the others are for any build:
//
//	SHIM_OFFLINE=/// REASON    the guard, if the run is strict: whoever can't read on has to refuse
//	SHIM_ORIGIN=...            where to find the build that can read on
//	BUILD {...}                the message
func (m Message) Encode() (text string) {
	if m.Config.Strict() {
		text = guardStart + otherBuild + "\n"
	}
	if origin := m.Config.Run.Origin; origin.Holder != 0 {
		text += origin.Line()
	}
	return text + string(wire.Encode(m))
}

// decode is the reverse of Encode. Its error is wire.ErrOtherBuild only if the reader may go on without the message.
func decode(text string) (Message, error) {
	if text == guardStart+tooLarge {
		return Message{}, errors.New(tooLarge)
	}
	lines := strings.Split(text, "\n")
	m, err := wire.Decode[Message]([]byte(lines[len(lines)-1]))
	if err != nil && slices.ContainsFunc(guardNames, func(name string) bool { return environ.Has(lines, name) }) {
		return m, &finding.Finding{Cause: otherBuild, Remedy: "use the same shim throughout, also behind links"}
	}
	return m, err
}

const (
	// MessageFlag tells a wrapper that the watcher has started it, and has put a Message in MessageVar.
	MessageFlag = "--internal-run"
	MessageVar  = environ.InternalPrefix + "SETTINGS"
	// The kernel refuses a variable of 128 KiB. So each holds maxPart, and the text goes on in MessageVar_1 and so on.
	maxPart = 120 << 10
)

// Entries returns the variables that carry the message to a wrapper. The last is not full, so that no variable of the
// host's can add to the message.
func (m Message) Entries() (entries []string, err error) {
	text := m.Encode()
	if room := roomForMessage(); len(text) > room {
		return nil, fmt.Errorf("its rule takes %d KiB once the paths are expanded, and there is room for %d KiB: "+
			"list directories in place of their files", len(text)>>10, room>>10)
	}
	for start := 0; start <= len(text); start += maxPart {
		entries = append(entries, partVar(len(entries))+"="+text[start:min(start+maxPart, len(text))])
	}
	return entries, nil
}

// Received is the reverse of Entries, with the errors of decode.
func Received(env []string) (Message, error) {
	var text string
	for i := 0; len(text) == i*maxPart; i++ { // up to the first part that is not full
		text += environ.Get(env, partVar(i))
	}
	return decode(text)
}

func partVar(i int) string {
	if i == 0 {
		return MessageVar
	}
	return fmt.Sprint(MessageVar, "_", i)
}

// roomForMessage is what execve takes, less some for the host's own variables. That is a quarter of the stack's limit,
// and at most 6 MiB, so it is usually 1.75 MiB.
func roomForMessage() int {
	const forHost = 256 << 10
	var stack unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack)
	return max(int(min(stack.Cur/4, 6<<20))-forHost, maxPart)
}
