package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// Variables that start with internalPrefix are for shim's own processes.
const (
	internalPrefix = "SHIM_INTERNAL_"
	// MessageVar holds an encoded Message.
	MessageVar = internalPrefix + "SETTINGS"
	// WrapperVar is how a Go host, of any release, tells `shim wrap` of a wrapper.
	WrapperVar = internalPrefix + "WRAPPER"
	// enclosingVar holds the lines of Handover, for the runs and Go hosts below a
	// run. The first release reads it too.
	enclosingVar = internalPrefix + "ISOLATION"
)

// MessageFlag tells `shim wrap` that MessageVar has its settings. A release that
// would overlook the variable refuses the flag.
const MessageFlag = "--internal-settings"

// Message is what one of shim's processes tells the next.
type Message struct {
	Version int
	Config  Config

	// For a wrapper that the watcher starts:
	Launch    int    // its number in the run
	Argv0     string // what the host chose
	Nested    bool   // a Go host has package launcher before the plugin already
	OtherHost bool   // the host is neither Terraform nor OpenTofu

	// For the watcher:
	Args []string // the host's
}

// messageVersion changes when an older reader could take a Message for less
// strict than it is. One that version 1 can carry is still sent as that.
const messageVersion = 2

// Encode returns the message as one line of text.
func (m Message) Encode() string {
	m.Version = messageVersion
	m.convertPaths(strconv.Quote)
	return string(wire.Encode(m))
}

// Decode is the reverse of Encode.
func Decode(text string) (m Message, err error) {
	m, err = wire.Decode[Message]([]byte(text))
	if err != nil || m.Version < 1 || m.Version > messageVersion {
		return Message{}, errors.New("the settings of the enclosing shim can't be read: it may be a later release, so use the same one throughout")
	}
	m.convertPaths(func(quoted string) string { path, _ := strconv.Unquote(quoted); return path })
	return m, nil
}

// convertPaths rewrites the paths that version 1 has in Go's quotes.
func (m *Message) convertPaths(convert func(string) string) {
	c := &m.Config
	c.Wrapper = slices.Clone(c.Wrapper)
	paths := []*string{&m.Argv0, &c.Dir, &c.ReportFile, &c.Run.Self, &c.Run.TmpDir, &c.Outer.Self, &c.Outer.TmpDir}
	for i := range c.Wrapper {
		paths = append(paths, &c.Wrapper[i])
	}
	for _, path := range paths {
		*path = convert(*path)
	}
}

// maxHandover fits both the takeover's buffer and one variable.
const maxHandover = 60 << 10

// refusal is an entry that makes a reader of any release stop, with an error that
// quotes why. It is a pattern with more slashes than any release accepts.
func refusal(why string) string { return "SHIM_OFFLINE=" + refusalStart + why + refusalEnd }

const refusalStart, refusalEnd = "/// ", " ///"

// Handover returns the KEY=VALUE entries from which an inner run inherits. One
// is the encoded settings. The first release ignores that and reads the others.
func (c *Config) Handover() []string {
	own := MessageVar + "=" + Message{Config: *c}.Encode()
	if len(own) > maxHandover {
		return []string{refusal("the enclosing run's settings are over 60 KiB and so too large for a run inside it")}
	}
	entries := []string{own}
	for _, f := range Flags {
		if value := f.get(c); value != "" && (f.passing == inherited || f.Name == "tmpfs") && !strings.Contains(value, "\n") {
			entries = append(entries, f.Env+"="+value)
		}
	}
	var globs []string
	for _, pattern := range c.Offline {
		globs = append(globs, string(pattern))
	}
	if len(c.Policies) > 0 {
		return append(entries, refusal("the enclosing run has a policy and this shim is too old to enforce it"))
	} else if len(globs) > 0 {
		return append(entries, "SHIM_OFFLINE="+strings.Join(globs, ","))
	}
	return entries
}

// Inherit takes the settings of an enclosing run from the entries of its Handover.
func (c *Config) Inherit(entries []string, scope Scope) error {
	if len(entries) == 0 {
		return nil
	}
	var outer Message
	var err error
	if text := environ.Get(entries, MessageVar); text != "" {
		outer, err = Decode(text)
	} else if why, refused := strings.CutPrefix(environ.Get(entries, "SHIM_OFFLINE"), refusalStart); refused {
		err = errors.New(strings.TrimSuffix(why, refusalEnd))
	} else { // the first release sends plain variables
		outer.Config, err = Load(nil, entries, ForRun)
		if err != nil {
			return fmt.Errorf("the enclosing run: %w", err)
		}
	}
	if err != nil {
		return err
	}
	return c.inherit(outer.Config, scope)
}

// InheritIsolation takes only the isolation of an enclosing run.
func (c *Config) InheritIsolation(env []string) error {
	return c.Inherit(Enclosing(env), func(Flag) bool { return false })
}

// IsEnclosingVariable reports whether Enclosing reads key.
func IsEnclosingVariable(key string) bool { return key == enclosingVar }

// Enclosing returns the Handover that an enclosing run left in env.
func Enclosing(env []string) []string {
	return strings.FieldsFunc(environ.Get(env, enclosingVar), func(r rune) bool { return r == '\n' })
}

// HostEnv returns env for the host of this run. Variables of shim's that are
// already there are brought up to date, since they would beat the Handover.
func (c *Config) HostEnv(env []string) []string {
	var stale, fresh []string
	for _, f := range Flags {
		if environ.Get(env, f.Env) != "" {
			stale = append(stale, f.Env)
			if value := f.get(c); value != "" && f.passing == inherited {
				fresh = append(fresh, f.Env+"="+value)
			}
		}
	}
	if c.Counts() || c.Audits() || slices.ContainsFunc(Flags, func(f Flag) bool { return f.get(c) != "" }) {
		fresh = append(fresh, enclosingVar+"="+strings.Join(c.Handover(), "\n"))
	}
	return append(environ.Without(env, append(stale, enclosingVar)...), fresh...)
}

// IsolationOf returns the entry that passes on the isolation of the runs that
// enclose env, and nothing else of them. It returns none if there is no isolation.
func IsolationOf(env []string) []string {
	var outer Config
	if err := outer.InheritIsolation(env); err != nil {
		return environ.Keep(env, IsEnclosingVariable) // so that the next reader fails too
	}
	outer = Config{Offline: outer.Offline, Tmpfs: outer.Tmpfs, Policies: outer.Policies, Run: Run{Self: outer.Outer.Self}}
	return outer.HostEnv(nil)
}
