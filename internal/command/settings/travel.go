package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file is how settings travel from a run to its wrappers, and to the runs inside it.

const (
	// maxHandover fits both the buffer of intercept.TakeOver and one variable.
	maxHandover = 60 << 10
	// maxPart is how much of a message one variable holds. The kernel refuses a variable of 128 KiB.
	maxPart = 120 << 10
)

// roomForMessage is what execve takes, less some for the host's own variables. That is a quarter of the stack's limit,
// and at most 6 MiB, so it is usually 1.75 MiB.
func roomForMessage() int {
	const forHost = 256 << 10
	var stack unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack)
	return int(min(stack.Cur/4, 6<<20)) - forHost
}

const (
	// MessageVar holds an encoded Message, for a wrapper that the watcher starts. MessageFlag says so.
	// A long one goes on in further variables: see Message.Entries.
	MessageVar  = environ.InternalPrefix + "SETTINGS"
	MessageFlag = "--internal-run"
	// enclosingVar holds a run's Handover, for the runs and wrappers below it.
	enclosingVar = environ.InternalPrefix + "ISOLATION"
)

// Message is what one of shim's processes tells the next.
type Message struct {
	Config Config

	// For a wrapper that the watcher starts:
	Launch int    // its number in the run
	Argv0  string // what the host chose

	// For the watcher:
	Args []string // the host's
}

// Only the build that wrote a message can read it. Another has to refuse if plugins must not start without these
// settings, so such a message starts with a guard line. That has the form of a malformed setting, at which even the
// releases from before this check stop, and quote it. Their own messages have one of these names in that case.
const (
	guardStart = "SHIM_OFFLINE=/// "
	otherBuild = "the enclosing run has isolation or a wrapper and is of another build of shim"
	tooLarge   = "the enclosing run's settings are over 60 KiB and so too large for a run inside it"
)

var guardNames = []string{"SHIM_OFFLINE", "SHIM_TMPFS", "TF_PLUGIN_WRAPPER"}

// Encode returns the message as text. It also tells any build where to find the one that can read it.
func (m Message) Encode() string {
	text := string(wire.Encode(m))
	if origin := m.Config.Run.Origin; origin.Holder != 0 {
		text = origin.Line() + text
	}
	if m.Config.Strict() {
		return guardStart + otherBuild + "\n" + text
	}
	return text
}

// decode is the reverse of Encode. Its error is wire.ErrOtherBuild only if the reader may go on without the message.
func decode(text string) (Message, error) {
	lines := strings.Split(text, "\n")
	m, err := wire.Decode[Message]([]byte(lines[len(lines)-1]))
	switch {
	case text == guardStart+tooLarge:
		return m, errors.New(tooLarge)
	case err != nil && slices.ContainsFunc(guardNames, func(name string) bool { return environ.Has(lines, name) }):
		return m, &finding.Finding{Cause: otherBuild, Remedy: "use the same shim throughout, also behind links"}
	}
	return m, err
}

// Entries returns the variables that carry the message to a wrapper. The last is not full, so that no variable of the
// host's can add to the message.
func (m Message) Entries() (entries []string, err error) {
	text := m.Encode()
	if room := roomForMessage(); len(text) > max(room, maxPart) {
		return nil, fmt.Errorf("its rule takes %d KiB once the paths are expanded, and there is room for %d KiB: "+
			"list directories in place of their files", len(text)>>10, max(room, maxPart)>>10)
	}
	for start := 0; start <= len(text); start += maxPart {
		entries = append(entries, partVar(len(entries))+"="+text[start:min(start+maxPart, len(text))])
	}
	return entries, nil
}

// Received is the reverse of Entries, with the errors of Decode.
func Received(env []string) (Message, error) {
	var text string
	for i := 0; len(text) == i*maxPart; i++ {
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

// Handover returns the text from which an inner run inherits.
func (c *Config) Handover() string {
	if text := (Message{Config: *c}).Encode(); len(text) <= maxHandover {
		return text
	}
	return guardStart + tooLarge
}

// Inherit takes the settings of an enclosing run from its Handover, which may be "".
func (c *Config) Inherit(handover string, scope options.Scope) error {
	if handover == "" {
		return nil
	}
	outer, err := decode(handover)
	if errors.Is(err, wire.ErrOtherBuild) {
		c.Outer.OtherBuild = true
		return nil
	} else if err != nil {
		return err
	}
	return c.InheritFrom(outer.Config, scope)
}

// IsEnclosingVariable reports whether Enclosing reads key.
func IsEnclosingVariable(key string) bool { return key == enclosingVar }

// Enclosing returns the Handover that an enclosing run left in env.
func Enclosing(env []string) string { return environ.Get(env, enclosingVar) }

// HostEnv returns env for the host of this run. Variables of shim's that are
// already there are brought up to date, since they would beat the Handover.
func (c *Config) HostEnv(env []string) []string {
	stale, fresh := []string{enclosingVar, launch.EnclosingVariable}, []string{}
	for _, f := range options.Flags {
		if environ.Has(env, f.Env) {
			stale = append(stale, f.Env)
			if value := f.Get(&c.Options); value != "" && f.Inherited {
				fresh = append(fresh, f.Env+"="+value)
			}
		}
	}
	if c.Counts() || c.Strict() || len(c.Args(options.ForRun)) > 0 {
		fresh = append(fresh, enclosingVar+"="+c.Handover())
	}
	if c.Strict() {
		fresh = append(fresh, launch.EnclosingVariable+"="+cmp.Or(c.Run.Self, "shim"))
	}
	return append(environ.Without(env, stale...), fresh...)
}

// IsolationOf returns the entries that pass on the isolation of the runs that
// enclose env, and nothing else of them. It returns none if there is no isolation.
func IsolationOf(env []string) []string {
	var outer Config
	if err := outer.Inherit(Enclosing(env), func(options.Flag) bool { return false }); err != nil {
		// The next reader has to fail too.
		return environ.Keep(env, func(key string) bool { return key == enclosingVar || key == launch.EnclosingVariable })
	}
	for i := range outer.Policies {
		outer.Policies[i].Anchors.Variables = nil // a policy may withhold them
	}
	run := Run{Self: outer.Outer.Self, Origin: outer.Outer.Origin}
	isolation := options.Options{Offline: outer.Offline, Tmpfs: outer.Tmpfs}
	outer = Config{Options: isolation, Policies: outer.Policies, Run: run}
	return outer.HostEnv(nil)
}
