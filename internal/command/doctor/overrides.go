package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl"
	"github.com/hashicorp/hcl/hcl/ast"

	"github.com/plugin-shim/plugin-shim/internal/hosts"
	"github.com/plugin-shim/plugin-shim/internal/policy"
)

// override is an entry of dev_overrides: the host runs the provider in dir.
type override struct{ source, dir string }

func (o override) plugin() Plugin {
	name := hosts.ProviderPrefix + filepath.Base(o.source)
	p := Plugin{Path: o.dir, Check: Check{Name: name, Status: Fail, Detail: "dev_overrides names " + o.dir + ", which holds no " + name, Remedy: "build it there, or remove the override"}}
	if files := glob(o.dir, name, name+"[_.]*"); len(files) > 0 {
		p = pluginAt(files[0])
	}
	p.Source, p.Override = o.source, true
	return p
}

// moduleDirs returns a configuration's directory, and those of the modules that
// init has listed in its data directory.
func moduleDirs(dir, data string) []string {
	var list struct{ Modules []struct{ Dir string } }
	text, _ := os.ReadFile(filepath.Join(data, "modules", "modules.json"))
	_ = json.Unmarshal(text, &list) // there is none without modules
	dirs := []string{dir}
	for _, module := range list.Modules {
		dirs = append(dirs, policy.InDir(dir, module.Dir))
	}
	return dirs
}

// mentions reports whether a configuration seems to use a provider. An overridden
// one is in no lock file.
func mentions(dirs []string, providerType string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return slices.ContainsFunc(glob(dir, configFiles...), func(file string) bool {
			text, _ := os.ReadFile(file)
			return strings.Contains(string(text), "/"+providerType+`"`) || strings.Contains(string(text), `"`+providerType+"_")
		})
	})
}

// sourceOf returns a source address as hosts.Plugin.Source gives it.
func sourceOf(address string) string {
	parts := strings.Split(strings.ToLower(strings.TrimSpace(address)), "/")
	if len(parts) != 3 {
		return strings.Join(parts, "/")
	}
	return hosts.Plugin{Registry: parts[0], Namespace: parts[1], Type: parts[2]}.Source()
}

// cliConfigFiles returns the files that the host reads. The lock file's content
// tells OpenTofu from Terraform; without one, it may be either.
func cliConfigFiles(lock string) []string {
	if file := cmp.Or(os.Getenv("TF_CLI_CONFIG_FILE"), os.Getenv("TERRAFORM_CONFIG")); file != "" {
		return []string{file}
	}
	home, xdg := os.Getenv("HOME"), os.Getenv("XDG_CONFIG_HOME")
	files, dirs := []string{home + "/.terraformrc"}, []string{home + "/.terraform.d"}
	if lock == "" || strings.Contains(lock, "tofu") {
		if files = slices.Insert(files, 0, home+"/.tofurc"); xdg != "" {
			files, dirs = append(files, xdg+"/opentofu/tofurc"), append(dirs, xdg+"/opentofu")
		}
	}
	return append([]string{firstExisting(files)}, glob(firstExisting(dirs), "*.tfrc", "*.tfrc.json")...)
}

func firstExisting(paths []string) string {
	return paths[max(0, slices.IndexFunc(paths, func(path string) bool { _, err := os.Stat(path); return err == nil }))]
}

// devOverrides reads the CLI configuration with the library that the hosts use.
func devOverrides(lock string) (overrides []override, err error) {
	for _, name := range cliConfigFiles(lock) {
		text, err := os.ReadFile(name)
		if err != nil {
			continue // the hosts go on without it too
		}
		file, err := hcl.ParseBytes(text)
		if err != nil {
			return overrides, fmt.Errorf("%s can't be parsed: %w", name, err)
		}
		top, _ := file.Node.(*ast.ObjectList)
		for _, entry := range within(within(top, "provider_installation"), "dev_overrides").Items {
			source, isText := entry.Keys[0].Token.Value().(string)
			if value, ok := entry.Val.(*ast.LiteralType); ok && isText {
				dir, _ := value.Token.Value().(string)
				overrides = append(overrides, override{sourceOf(source), filepath.Clean(os.ExpandEnv(dir))})
			}
		}
	}
	return overrides, nil
}

// within returns the contents of the blocks of one name.
func within(list *ast.ObjectList, name string) *ast.ObjectList {
	contents := &ast.ObjectList{}
	for _, item := range cmp.Or(list, contents).Filter(name).Items {
		if block, ok := item.Val.(*ast.ObjectType); len(item.Keys) > 0 { // JSON's nesting is flattened into keys
			contents.Add(item)
		} else if ok {
			contents.Items = append(contents.Items, block.List.Items...)
		}
	}
	return contents
}
