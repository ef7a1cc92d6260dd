package denial

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Spell writes a path as a policy has it, so that it holds in another checkout, at another depth and for
// another user. isRelative says that the plugin found it from its working directory.
func (p Place) Spell(path string, isRelative bool) string {
	common := p.unit()
	for !paths.Contains(common, path) && common != filepath.Dir(common) {
		common = filepath.Dir(common)
	}
	isNear := !p.IsShared(common) // the two are parts of one project
	switch {
	case p.Variable(path) != "":
		return "$" + p.Variable(path)
	case p.inUnit(path) && (p.unit() == p.Dir || p.inCache(path)):
		return from("", p.Dir, path)
	case p.inUnit(path):
		return from(policy.TerragruntDir, p.unit(), path)
	case paths.Contains(p.Repo, path), paths.Contains(p.Repo, p.unit()) && isNear && isRelative:
		return from(policy.RepoRoot, p.Repo, path)
	case paths.Contains(p.Repo, p.unit()), !isNear:
		return p.spellAbsolute(path)
	case paths.Contains(p.Start, path) && p.Start != p.Dir:
		return from("$PWD", p.Start, path)
	case p.unit() != p.Dir:
		return from(policy.TerragruntDir, p.unit(), path)
	}
	return from("", p.Dir, path)
}

// SpellSocket is Spell for connect, in which a path can't be relative. It reports whether connect accepts the result.
func (p Place) SpellSocket(path string) (spelled string, ok bool) {
	switch {
	case p.Variable(path) != "":
		return "$" + p.Variable(path), true
	case p.unit() != p.Dir && paths.Contains(p.unit(), path):
		spelled = from(policy.TerragruntDir, p.unit(), path)
	case paths.Contains(p.Start, path) && !p.IsShared(p.Start):
		spelled = from("$PWD", p.Start, path)
	case paths.Contains(p.Repo, path):
		spelled = from(policy.RepoRoot, p.Repo, path)
	default:
		spelled = p.spellAbsolute(path)
	}
	return spelled, canName(spelled) && strings.TrimSpace(path) == path
}

// Variable returns the name of a variable whose value is path, or "". Such a path may lie elsewhere in the next run.
// HOME, the working directory and those above them have spellings that hold without any variable.
func (p Place) Variable(path string) (name string) {
	for _, entry := range p.Variables {
		key, value, _ := strings.Cut(entry, "=")
		if value == path && (name == "" || policy.Rule{Env: p.Env}.Keeps(key)) {
			name = key
		}
	}
	if name == "" || p.isOnTheWay(path) || p.holdsHome(path) || path == p.Repo {
		return ""
	}
	return name
}

func (p Place) spellAbsolute(path string) string {
	if p.Home != "/" && paths.Contains(p.Home, path) {
		return from("~", p.Home, path)
	}
	return literal(path)
}

// from writes the way from dir to path, after the anchor that stands for dir.
func from(anchor, dir, path string) string {
	way, _ := filepath.Rel(dir, path)
	switch {
	case anchor != "" && way == ".":
		return anchor
	case anchor != "":
		return anchor + "/" + literal(way)
	case strings.HasPrefix(way, "~"), !strings.HasPrefix(way, strings.TrimSpace(way)), strings.TrimSpace(way) == "":
		return "./" + literal(way)
	}
	return literal(way)
}

// literal keeps a policy from expanding a $ in a path, and from trimming a space at its end.
func literal(path string) string {
	if last, _ := utf8.DecodeLastRuneInString(path); strings.TrimSpace(string(last)) == "" {
		path += "/"
	}
	return strings.ReplaceAll(path, "$", "$$")
}

// Nameable returns the path, or the nearest directory above it that a policy can name.
func (p Place) Nameable(path string) string {
	for !canName(p.Spell(path, false)) {
		path = filepath.Dir(path)
	}
	return path
}

// canName reports whether a policy accepts a spelled path.
func canName(spelled string) bool {
	return !strings.Contains(spelled, "*") && utf8.ValidString(spelled)
}

// Glob writes the entry of ignore for one path, variable or destination, given as it is spelled elsewhere.
func Glob(spelled string) string {
	if strings.HasPrefix(spelled, "$") && !strings.ContainsAny(spelled[1:], "/${") {
		return spelled + "/" // "$NAME" would mean the variable, and not the path that it holds
	}
	// A policy can't hold a stray byte or a zero, and trims white space, but ? matches each of those.
	glob := strings.Map(func(r rune) rune {
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, escapeGlob(spelled))
	if rest, endsInSpace := strings.CutSuffix(glob, " "); endsInSpace {
		return rest + "[ ]"
	}
	return glob
}

func escapeGlob(text string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[!", `\[\!`, "[", `\[`).Replace(text)
}

// MatchFor returns the pattern that selects a plugin in any of its versions.
func MatchFor(plugin hosts.PluginID) string {
	// A pattern can't have a comma, and loses the spaces at its ends.
	return strings.NewReplacer(",", "?", " ", "[ ]").Replace(escapeGlob(plugin.Identity()))
}

// Quote writes text as a string of TOML.
func Quote(text string) string {
	return `"` + Escape(strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)) + `"`
}

// Escape spells out the characters that a terminal or an editor would not show, as TOML does.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		switch {
		case strconv.IsPrint(r):
			escaped.WriteRune(r)
		case r <= 0xffff:
			fmt.Fprintf(&escaped, `\u%04x`, r)
		default:
			fmt.Fprintf(&escaped, `\U%08x`, r)
		}
	}
	return escaped.String()
}

// PolicyLine writes one key of a rule, with its list.
func PolicyLine(key string, entries ...string) string {
	quoted := make([]string, len(entries))
	for i, entry := range entries {
		quoted[i] = Quote(entry)
	}
	return key + " = [" + strings.Join(quoted, ", ") + "]"
}
