// Package draft drafts a policy from what the plugins of an audited run have used, and reviews one. Start with Write.
// summarise.go decides on the entries, edit.go adds them to a policy's text, and file.go saves that. review.go warns of
// rules that give too much.
package draft

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

const heading = `# Drafted by shim run --audit. Review it, and keep it where no plugin can write.
version = 1
denials = "stop"
`

// Check finds, before the host starts, what would keep a draft from being written.
func Check(file string) error {
	text, _, err := open(file)
	if err == nil {
		err = rehearse(file, text)
	}
	if err != nil {
		return &finding.Finding{
			Cause:  fmt.Sprintf("the audit can't be added to %s: %v", file, err),
			Remedy: "correct that, or name another file with --audit",
		}
	}
	return nil
}

// open returns the text to add to, and whether the file has that text already.
func open(file string) (_ string, isSaved bool, err error) {
	text, err := paths.ReadStart(file, policy.MaxSize+1)
	if errors.Is(err, os.ErrNotExist) || err == nil && len(bytes.TrimSpace(text)) == 0 {
		return heading, false, nil
	} else if err != nil {
		return "", false, err
	}
	if _, err := policy.Parse(file, text); err != nil {
		return "", false, err
	}
	if document(text).start(0, "plugin") >= 0 {
		return "", false, errors.New("each rule has to start with [[plugin]]")
	}
	return string(text), true, nil
}

// Draft is the result of an audit.
type Draft struct {
	Text    string   // the whole policy
	Plugins []string // those that started
	// News has, for a person, each plugin whose rule has grown or still lacks something, and what that is.
	News  []string
	Grown bool // a rule was added, or has grown
	// Open has a warning for each rule of the policy whose network is open.
	Open []error
}

// Write adds uses to the policy in file, which is given by an absolute path without links. Each use names its plugin
// by the path that was executed. With an error it returns a draft too, so that the caller can keep the run's result.
func Write(file string, uses []denial.Denial) (Draft, error) {
	unlock, err := lock(file)
	if err != nil {
		return rescue(file, uses), err
	}
	defer unlock()
	text, isSaved, err := open(file)
	if err != nil {
		return rescue(file, uses), err
	}
	draft, err := extend(file, text, uses)
	if err != nil {
		return rescue(file, uses), err
	}
	if isSaved && draft.Text == text {
		return draft, nil
	}
	return draft, save(file, draft.Text)
}

// rescue drafts a policy from the run alone, for when the file can't be added to.
func rescue(file string, uses []denial.Denial) Draft {
	draft, _ := extend(file, heading, uses)
	return draft
}

// extend adds each plugin's uses to the text of a policy. It goes on after a plugin whose rule can't be written.
func extend(file, text string, uses []denial.Denial) (draft Draft, failure error) {
	byPlugin := map[string][]denial.Denial{}
	for _, use := range uses {
		name := hosts.Identify(use.Plugin).Identity()
		byPlugin[name] = append(byPlugin[name], use)
	}
	draft = Draft{Text: text, Plugins: slices.Sorted(maps.Keys(byPlugin))}
	made := outputs(uses)
	for _, name := range draft.Plugins {
		failure = errors.Join(failure, draft.add(file, byPlugin[name], made))
	}
	if parsed, err := policy.Parse(file, []byte(draft.Text)); err == nil {
		draft.Open = OpenNetworks(parsed)
	}
	return draft, failure
}

// add makes the draft allow one plugin's uses. made are the directories in which the run's plugins made files.
func (d *Draft) add(file string, uses []denial.Denial, made []string) error {
	plugin, doc := hosts.Identify(uses[0].Plugin), document(d.Text)
	parsed, err := policy.Parse(file, []byte(doc))
	number := 1 + slices.IndexFunc(parsed.Rules, func(r policy.Rule) bool { return r.Matches(plugin) })
	hasRule := number > 0
	if err == nil && !hasRule { // an empty rule comes first, so that what the top of the file decides holds for it
		doc.addRule(plugin)
		parsed, err = policy.Parse(file, []byte(doc))
		number = len(parsed.Rules)
	}
	if err != nil {
		return err
	}
	rule := parsed.Rules[number-1]
	home, _ := policy.Follow(os.Getenv("HOME"))
	missing := slices.DeleteFunc(slices.Clone(uses), func(use denial.Denial) bool {
		return settles(rule.In(use.Dir, parsed.Anchors), use)
	})
	n := summarise(rule, missing, func(dir string) denial.Place {
		outputs := slices.Concat(made, denial.NewLayer(parsed, rule, dir).Outputs)
		return denial.Place{Dir: dir, Home: home, Anchors: parsed.Anchors, Outputs: outputs}
	})
	if !hasRule {
		n.add(denial.ReadKey, denial.Logins(plugin)...)
	}

	doc.extendRule(number, rule, plugin, n)
	if _, err := policy.Parse(file, []byte(doc)); err != nil {
		return err
	}
	d.Text, d.Grown = string(doc), d.Grown || !hasRule || len(n.entries) > 0

	switch {
	case !hasRule:
		d.News = append(d.News, plugin.Identity()+", a new rule")
	case len(n.entries)+len(n.gaps)+len(n.choice) > 0:
		d.News = append(d.News, plugin.Identity())
	}
	for _, key := range keys {
		if len(n.entries[key]) > 0 {
			d.News = append(d.News, "  "+denial.PolicyLine(key, n.entries[key]...))
		}
	}
	for _, comment := range n.comments() {
		d.News = append(d.News, "  # "+comment)
	}
	return nil
}

// settles reports whether a rule allows a use already, or denies it on purpose.
func settles(rule policy.Rule, d denial.Denial) bool {
	plugin, layer := denial.Supervised{Dir: d.Dir}, denial.Layer{Rule: rule}
	use := denial.Use{Kind: d.Kind, What: d.What, Needs: d.What}
	switch {
	case d.Kind == "", rule.Unconfined, plugin.Ignores(layer, use):
		return true
	case d.Note == denial.NeedsNoConfinement:
		return false
	case d.Kind == denial.Variable, d.Kind == denial.Choice:
		return rule.Decides(d.What)
	case d.Kind == denial.Connect && rule.Offline && !strings.HasPrefix(d.What, "/"):
		return true
	}
	return plugin.Allows(layer, use)
}
