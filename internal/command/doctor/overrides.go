package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// override is an entry of dev_overrides: the host runs the provider in dir.
type override struct{ source, dir string }

func (o override) plugin() PluginCheck {
	name := hosts.ProviderPrefix + filepath.Base(o.source)
	p := PluginCheck{
		Path: o.dir, Check: Check{
			Name: name, Status: Fail, Detail: "dev_overrides names " + o.dir + ", which holds no " + name,
			Remedy: "build it there, or remove the override",
		},
	}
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
	text, _ := paths.ReadRegular(filepath.Join(data, "modules", "modules.json"))
	_ = json.Unmarshal(text, &list) // there is none without modules
	dirs := []string{dir}
	for _, module := range list.Modules {
		dirs = append(dirs, paths.InDir(dir, module.Dir))
	}
	return dirs
}

// mentions reports whether a configuration seems to use a provider. An overridden
// one is in no lock file.
func mentions(dirs []string, providerType string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return slices.ContainsFunc(glob(dir, configFiles...), func(file string) bool {
			text, _ := paths.ReadRegular(file)
			return strings.Contains(string(text), "/"+providerType+`"`) || strings.Contains(string(text), `"`+providerType+"_")
		})
	})
}

// sourceOf returns a source address as hosts.PluginID.Source gives it.
func sourceOf(address string) string {
	parts := strings.Split(strings.ToLower(strings.TrimSpace(address)), "/")
	if len(parts) != 3 {
		return strings.Join(parts, "/")
	}
	return hosts.PluginID{Registry: parts[0], Namespace: parts[1], Type: parts[2]}.Source()
}

// cliConfigFiles returns the files that the host reads. The lock file's content
// tells OpenTofu from Terraform; without one, it may be either.
func cliConfigFiles(lock string) []string {
	if file := cmp.Or(os.Getenv("TF_CLI_CONFIG_FILE"), os.Getenv("TERRAFORM_CONFIG")); file != "" {
		return []string{file}
	}
	home, xdg := os.Getenv("HOME"), os.Getenv("XDG_CONFIG_HOME")
	files, dirs := []string{home + "/.terraformrc"}, []string{home + "/.terraform.d"}
	if lock == "" || isOpenTofus(lock) {
		files = slices.Insert(files, 0, home+"/.tofurc")
		if xdg != "" {
			files, dirs = append(files, xdg+"/opentofu/tofurc"), append(dirs, xdg+"/opentofu")
		}
	}
	return append([]string{firstExisting(files)}, glob(firstExisting(dirs), "*.tfrc", "*.tfrc.json")...)
}

// firstExisting returns the first of paths that exists, or else the first of all.
func firstExisting(paths []string) string {
	return paths[max(0, slices.IndexFunc(paths, func(path string) bool { _, err := os.Stat(path); return err == nil }))]
}

// devOverrides reads the CLI configuration with the library that the hosts use.
func devOverrides(lock string) (overrides []override, err error) {
	for _, file := range cliConfigFiles(lock) {
		text, err := paths.ReadRegular(file)
		if err != nil {
			continue // the hosts go on without it too
		}
		var cli struct {
			Installation struct {
				Dirs map[string]string `hcl:"dev_overrides"`
			} `hcl:"provider_installation"`
		}
		if err := hcl.Unmarshal(text, &cli); err != nil {
			return overrides, fmt.Errorf("%s can't be parsed: %w", file, err)
		}
		onlyOpenTofu := isOpenTofus(lock) || strings.HasSuffix(file, "tofurc") ||
			filepath.Base(filepath.Dir(file)) == "opentofu"
		for _, address := range slices.Sorted(maps.Keys(cli.Installation.Dirs)) {
			dir := cli.Installation.Dirs[address]
			if !onlyOpenTofu { // Terraform expands variables, and OpenTofu does not
				dir = os.ExpandEnv(dir)
			}
			overrides = append(overrides, override{sourceOf(address), filepath.Clean(dir)})
		}
	}
	return overrides, nil
}

// isOpenTofus reports whether OpenTofu wrote a lock file.
func isOpenTofus(lock string) bool {
	return strings.Contains(lock, `"tofu init"`) || strings.Contains(lock, `"registry.opentofu.org/`)
}
