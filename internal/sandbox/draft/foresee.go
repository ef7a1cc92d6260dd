package draft

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// These bound the search of one rule's directories.
const maxFiles, maxWarnings = 10000, 10

// Foresee returns the denials that a plugin in dir is likely to meet: links that lead out of
// the rule's directories, and files that its variables name.
func Foresee(p policy.Policy, rule policy.Rule, dir string) (warnings []error) {
	dir, _ = paths.RealPath(dir)
	home, _ := policy.Follow(os.Getenv("HOME"))
	rule.Denials = policy.List // so that Judge describes what it denies
	layer := denial.NewLayer(p, rule, dir)
	plugin := &denial.Supervised{Dir: dir, Home: home, Layers: []denial.Layer{layer}}
	check := func(path, how string) {
		target, err := paths.RealPath(path)
		use := denial.Use{Kind: denial.Read, What: target, Asked: path, Needs: target, Refused: true}
		if err != nil || plugin.Allows(layer, use) || len(warnings) >= maxWarnings {
			return
		}
		if denied, _ := plugin.Judge(use); denied != nil {
			remedy := "if it needs that, add " + denied.Line()
			if denied.Key == "ignore" {
				remedy = denied.Remedy()
			}
			warnings = append(warnings, &finding.Finding{
				Cause:  fmt.Sprintf("%s: %s %s, which the rule does not let a plugin read", layer.Where, how, target),
				Remedy: remedy,
			})
		}
	}
	for _, entry := range environ.With(environ.Keep(os.Environ(), rule.Keeps), rule.Set...) {
		name, value, _ := strings.Cut(entry, "=")
		for _, file := range filepath.SplitList(value) { // KUBECONFIG, for one, is a list
			if info, err := os.Stat(paths.InDir(dir, file)); err == nil && info.Mode().IsRegular() {
				check(paths.InDir(dir, file), name+" names")
			}
		}
	}
	files := 0
	for _, top := range slices.Concat(layer.Read, layer.Write) {
		_ = filepath.WalkDir(paths.InDir(dir, top), func(path string, entry fs.DirEntry, err error) error {
			files++
			switch {
			case files > maxFiles:
				return fs.SkipAll
			case err != nil:
			case entry.IsDir() && slices.Contains([]string{".terraform", ".terragrunt-cache", ".git"}, entry.Name()):
				return fs.SkipDir
			case entry.Type() == fs.ModeSymlink:
				check(path, path+" is a link to")
			}
			return nil
		})
	}
	return warnings
}
