package doctor

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

const (
	platform = "linux_" + runtime.GOARCH
	runInit  = "run init (terraform init or tofu init)"
	unitFile = "terragrunt.hcl"
	// packagePattern is where a mirror, a cache or .terraform keeps each provider.
	packagePattern = "*/*/*/*/" + platform
)

var configFiles = []string{"*.tf", "*.tf.json", "*.tofu", "*.tofu.json"}

// otherPlugins are where the plugin directories of Packer and TFLint keep them:
// below HOST/OWNER/NAME, TFLint's with a version, or at the top if placed by hand.
var otherPlugins = []string{"packer-plugin-*", "*/*/*/packer-plugin-*", "tflint-ruleset-*", "*/*/*/*/tflint-ruleset-*"}

// findPlugins lists the plugins to examine. One that is not where it should be
// is returned with its status set.
func findPlugins(targets []string) []PluginCheck {
	all := []PluginCheck{}
	if len(targets) == 0 {
		return append(all, pluginsHere()...)
	}
	for _, target := range targets {
		if isDir(target) {
			all = append(all, pluginsIn(target)...)
		} else {
			all = append(all, pluginAt(target))
		}
	}
	return all
}

// pluginsHere lists the plugins of the working directory, if it holds a
// configuration or Terragrunt's units. It may be a home directory or the root, so
// the search for a first unit goes only a few levels down.
func pluginsHere() []PluginCheck {
	if len(glob(".", append(configFiles, ".terraform", "root.hcl", "terragrunt.stack.hcl")...)) > 0 {
		return pluginsIn(".")
	}
	return unitPlugins(findDirs(".", unitFile, 4))
}

// pluginsIn lists the providers of a configuration, of Terragrunt's units or of a
// plugin cache, or the plugins that Packer or TFLint has installed.
func pluginsIn(dir string) (all []PluginCheck) {
	if len(glob(dir, ".terraform")) > 0 && len(glob(dir, unitFile)) == 0 {
		return providers(dir)
	}
	if units := findDirs(dir, unitFile, anyDepth); len(units) > 0 {
		return unitPlugins(units)
	}
	if len(glob(dir, configFiles...)) > 0 {
		return providers(dir)
	}
	for _, pkg := range glob(dir, packagePattern) {
		all = append(all, inPackage(pkg))
	}
	for _, file := range glob(dir, otherPlugins...) {
		if !isDir(file) && !strings.HasSuffix(file, "_SHA256SUM") {
			all = append(all, pluginAt(file))
		}
	}
	if len(all) > 0 {
		return all
	}
	return providers(dir)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// unitPlugins lists the providers of Terragrunt's units, once for each file.
func unitPlugins(units []string) (all []PluginCheck) {
	seen := map[string]bool{} // units that share a cache share their files
	for _, unit := range units {
		for _, p := range unitProviders(unit) {
			file, _ := paths.RealPath(p.Path)
			if key := p.Source + " " + file; p.Status != "" || !seen[key] {
				seen[key], all = true, append(all, p)
			}
		}
	}
	return all
}

// unitProviders looks in Terragrunt's cache, where the host runs on a copy.
func unitProviders(unit string) (all []PluginCheck) {
	cache := filepath.Join(unit, policy.TerragruntCache)
	if downloads := cmp.Or(os.Getenv("TG_DOWNLOAD_DIR"), os.Getenv("TERRAGRUNT_DOWNLOAD")); downloads != "" {
		absolute, _ := filepath.Abs(unit)
		cache = filepath.Join(downloads, policy.UnitHash(absolute))
	}
	dirs := findDirs(cache, cmp.Or(os.Getenv("TF_DATA_DIR"), ".terraform"), anyDepth)
	if len(dirs) == 0 && len(glob(unit, ".terraform")) == 0 {
		// Terragrunt runs init by itself, and the file may only be included by others.
		return noProviders(unit, "Terragrunt has installed no providers here yet", "run terragrunt init")
	} else if len(dirs) == 0 {
		dirs = []string{unit}
	}
	for _, dir := range dirs {
		all = append(all, providers(dir)...)
	}
	return all
}

const anyDepth = math.MaxInt

// findDirs returns the directories at or below top that hold marker. It gives up
// if there is none in the first maxDepth levels. It keeps out of hidden
// directories, except those of Terragrunt's stacks.
func findDirs(top, marker string, maxDepth int) (found []string) {
	level := []string{filepath.Clean(top)}
	for depth := 0; len(level) > 0 && (depth <= maxDepth || len(found) > 0); depth++ {
		var below []string
		for _, dir := range level {
			if _, err := os.Lstat(filepath.Join(dir, marker)); err == nil {
				found = append(found, dir)
			}
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if entry.IsDir() && (entry.Name()[0] != '.' || entry.Name() == ".terragrunt-stack") {
					below = append(below, filepath.Join(dir, entry.Name()))
				}
			}
		}
		level = below
	}
	slices.Sort(found)
	return found
}

func pluginAt(path string) PluginCheck {
	return PluginCheck{
		Check: Check{Name: filepath.Base(path)}, Path: environ.AsPath(path), Source: hosts.Identify(path).Source(),
	}
}

func noProviders(dir, detail, remedy string) []PluginCheck {
	return []PluginCheck{{Path: dir, Check: Check{Name: dir, Status: Warn, Detail: detail, Remedy: remedy}}}
}

func missing(name, path, detail string) PluginCheck {
	return PluginCheck{Check: Check{Name: name, Status: Fail, Detail: detail, Remedy: runInit}, Path: path}
}

// providers lists those of a Terraform or OpenTofu directory. The lock file
// says which are current, as older versions stay installed beside them.
func providers(dir string) (all []PluginCheck) {
	data := cmp.Or(os.Getenv("TF_DATA_DIR"), ".terraform")
	if !filepath.IsAbs(data) {
		data = filepath.Join(dir, data)
	}
	lock, _ := paths.ReadRegular(filepath.Join(dir, ".terraform.lock.hcl"))
	var packages []string
	locked := map[string]string{} // by source address
	lockEntry := regexp.MustCompile(`(?m)^\s*provider\s+"([^"]+)"\s*\{[^}]*?\bversion\s*=\s*"([^"]+)"`)
	for _, match := range lockEntry.FindAllStringSubmatch(string(lock), -1) {
		address, version := match[1], match[2]
		pkg := filepath.Join(data, "providers", address, version, platform)
		packages, locked[sourceOf(address)] = append(packages, pkg), pkg
	}
	if len(packages) == 0 {
		packages = glob(data, "providers/"+packagePattern, "plugins/"+packagePattern)
	}

	overrides, err := devOverrides(string(lock))
	if err != nil {
		all = append(all, PluginCheck{Path: dir, Check: problem("CLI configuration", Fail, err)})
	}
	modules := moduleDirs(dir, data)
	for _, o := range overrides {
		if locked[o.source] != "" || mentions(modules, filepath.Base(o.source)) {
			packages = slices.DeleteFunc(packages, func(pkg string) bool { return pkg == locked[o.source] })
			all = append(all, o.plugin())
		}
	}
	if _, err := os.Stat(data); err != nil && (len(all) == 0 || len(packages) > 0) {
		return append(all, missing(dir, dir, "has not been initialised: there is no "+data))
	}
	for _, pkg := range packages {
		all = append(all, inPackage(pkg))
	}
	for _, file := range glob(data, "plugins/"+platform+"/"+hosts.ProviderPrefix+"*") { // before 0.13
		all = append(all, pluginAt(file))
	}
	if len(all) == 0 {
		return noProviders(dir, "has no providers installed", "if it uses any, "+runInit)
	}
	for i := range all {
		all[i].dir = dir
	}
	return all
}

// inPackage returns the provider in the directory .../TYPE/VERSION/PLATFORM.
func inPackage(pkg string) PluginCheck {
	if files := glob(pkg, hosts.ProviderPrefix+"*"); len(files) > 0 {
		return pluginAt(files[0]) // hosts run the first
	}
	version := filepath.Dir(pkg)
	p := missing(filepath.Base(filepath.Dir(version))+" "+filepath.Base(version), pkg, "is not installed for "+platform)
	if target, err := os.Readlink(pkg); err == nil && executable.Inspect(pkg).Missing {
		p.Detail = "is a dangling link to " + target
	}
	p.Source = hosts.Identify(filepath.Join(pkg, hosts.ProviderPrefix)).Source()
	return p
}

// glob returns the matches below dir. Wildcards in dir's own name are plain letters.
func glob(dir string, patterns ...string) (paths []string) {
	quoted := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(dir)
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(quoted, pattern)) // dangling links too
		paths = append(paths, matches...)
	}
	return paths
}
