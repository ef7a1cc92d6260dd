package denial

import (
	"path"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Use is something that a plugin has tried.
type Use struct {
	Kind    Kind
	What    string
	Refused bool   // it failed, and would have worked without a policy
	Note    string // for a variable or a destination, what a person should know besides

	// Names, in place of What, are the variables that a reader lacks, unless its rules give them.
	Names []string

	// For a file:
	Asked    string // its absolute path as the plugin gave it, with links
	Relative bool   // the plugin gave a relative path
	Needs    string // the real path that a rule has to cover: the file, or its directory
	Key      string // the key that would cover it, if that is not named like the kind
	ByName   bool   // it makes or removes What, which write may list in the place of the directory
	Executes bool   // only Landlock can allow that, so the rule has to cover it from the launch
	OwnRules bool   // the path is listed, but Landlock rules that the program has added itself may have refused it
}

// Supervised is what a supervisor needs to know of its plugin.
type Supervised struct {
	Name, Path string // the plugin's
	File       string // its path without links
	Dir, Home  string // its working directory and HOME, without links
	Offline    bool
	Layers     []Layer // one for each policy that confines it, the outermost first

	// What it gets besides the base and its rules, by real paths:
	Programs     []string
	Certificates []string // what its certificate variables name
	OwnDir       string
	HostDir      string // where its host listens, if it has to call that

	Own      []string // the variables that are set, and are in its row or have its prefix
	ProxyEnv []string // the proxy settings that it would have had without shim
	AtStart  []Use    // the variables that it may read
	AtExec   []Use    // the others, which a program that it starts may read

	Watcher, Auditor string // the addresses that take denials and an audit's uses

	// In an audit, the directories in which it has made files, and the paths that it has removed or made by name.
	filled, renewed map[string]bool
}

// Layer is what one policy says of the plugin.
type Layer struct {
	policy.Rule
	Where     string
	Undecided []string // in order, the variables that the rule neither gives nor withholds on purpose

	// For hints:
	Anchors policy.Anchors
	Outputs []string // the directories that the policy's rules create

	AllWrites []string // see policy.Policy.Writes
}

// NewLayer returns what a rule of a policy says of a plugin that runs in dir.
func NewLayer(p policy.Policy, rule policy.Rule, dir string) Layer {
	outputs := policy.Rule{Create: p.Outputs}.In(dir, p.Anchors).Create
	return Layer{
		Rule: rule.In(dir, p.Anchors), Where: p.Where(rule.Line), Anchors: p.Anchors, Outputs: outputs, AllWrites: p.Writes,
	}
}

// Has reports whether quality is true of any layer.
func (p *Supervised) Has(quality func(Layer) bool) bool {
	return slices.ContainsFunc(p.Layers, quality)
}

// SeesFiles reports whether the plugin's files and variables are looked at, and not only its connections.
func (p *Supervised) SeesFiles() bool { return p.Auditor != "" || p.Has(Layer.SeesDenials) }

// Lists returns the entries of connect, for each rule that has the key.
func (p *Supervised) Lists() (lists policy.ConnectLists) {
	for _, l := range p.Layers {
		if l.HasConnect {
			lists = append(lists, l.Connect)
		}
	}
	return lists
}

// Causes picks the uses that made a call fail, such as only the target of a rename. Those
// are the ones that a rule does not allow. If the rules allow all of them, one of a rule's
// paths has been replaced, so it picks the uses that depend on a rule.
func (p *Supervised) Causes(call []Use) []Use {
	denied := slices.DeleteFunc(slices.Clone(call), func(u Use) bool { return len(p.denying(u)) == 0 })
	if len(denied) > 0 {
		return denied
	}
	isBystander := func(u Use) bool { return paths.Contains(p.OwnDir, u.Needs) || confine.InBase(u.Needs, false) }
	return slices.DeleteFunc(slices.Clone(call), func(u Use) bool { return len(call) > 1 && isBystander(u) })
}

func (p *Supervised) denying(u Use) []Layer {
	return slices.DeleteFunc(slices.Clone(p.Layers), func(l Layer) bool { return p.Allows(l, u) })
}

// Judge returns the denial to report for u, or nil, and whether the plugin has to be stopped.
func (p *Supervised) Judge(u Use) (denied *Denial, stop bool) {
	if !u.Refused || isHarmless(u) {
		return nil, false
	}
	denying := p.denying(u)
	if len(denying) == 0 && u.Kind != Variable {
		denying = p.Layers // by its name it is allowed, so it may have been replaced
	}
	for _, l := range denying {
		if u.OwnRules && p.Allows(l, u) && !p.isLate(l, u.What) {
			continue
		}
		if l.SeesDenials() && !stop && !p.Ignores(l, u) {
			denied, stop = p.describe(l, u), l.Denials == policy.Stop
		}
	}
	return denied, stop
}

// Allows reports whether a layer allows u, as far as names tell.
func (p *Supervised) Allows(l Layer, u Use) bool {
	switch u.Kind {
	case Unknown, Call:
		return false
	case Variable, Choice: // those with a What are for a draft
		return u.What == "" && len(l.undecided(u)) == 0
	case Connect:
		return !l.HasConnect || policy.Destinations(l.Connect).Allows(u.What)
	}
	if u.Key == "ignore" {
		return false
	} else if confine.InBase(u.Needs, u.Kind == Write) || paths.Contains(p.OwnDir, u.Needs) {
		return true
	}
	readable := slices.Concat(l.Read, p.Certificates, policy.PackageOf(p.File))
	return paths.Covers(l.Write, p.Dir, u.Needs) || u.ByName && paths.Covers(l.Write, p.Dir, u.What) ||
		u.Kind == Read && (paths.Covers(readable, p.Dir, u.Needs) || slices.Contains(p.Programs, u.Needs))
}

// Ignores reports whether an entry of a layer's ignore matches u.
func (p *Supervised) Ignores(l Layer, u Use) bool {
	return slices.ContainsFunc(l.Ignore, func(glob string) bool {
		if !path.IsAbs(u.What) {
			entry, _ := policy.ParseDestination(glob)
			return policy.MatchGlob(strings.ToLower(glob), strings.ToLower(u.What)) ||
				u.Kind == Connect && entry != "" && policy.Destinations{entry}.Allows(u.What)
		}
		matches := func(glob string) bool { return policy.MatchGlob(glob, u.What) || policy.MatchGlob(glob, u.Asked) }
		return matches(glob) || matches(paths.InDir(Glob(p.Dir), glob))
	})
}

// harmless are the files that any program may try to write, and on which no result depends. The supervisor knows the
// probes of single programs.
var harmless = []string{
	"/proc/*/comm", "/proc/*/coredump_filter", // a thread's name, and what a core dump holds
	"/run/nscd/*", "/run/systemd/resolve/*", // the C library then looks the name up itself
}

// isHarmless goes by where a path leads, since one that starts in /proc may lead anywhere.
func isHarmless(u Use) bool {
	return u.Kind != Read &&
		slices.ContainsFunc(harmless, func(glob string) bool { return policy.MatchGlob(glob, u.What) })
}
