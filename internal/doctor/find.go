package doctor

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

const (
	platform = "linux_" + runtime.GOARCH
	runInit  = "run init (terraform init or tofu init)"
)

// findPlugins lists the plugins to examine. One that is not where it should be
// comes back with its status set.
func findPlugins(targets []string) []Plugin {
	plugins := []Plugin{}
	if len(targets) == 0 && len(glob(".", "*.tf", "*.tf.json", "*.tofu", "*.tofu.json", ".terraform")) > 0 {
		targets = []string{"."}
	}
	for _, target := range targets {
		if info, err := os.Stat(target); err == nil && info.IsDir() {
			plugins = append(plugins, providers(target)...)
		} else {
			plugins = append(plugins, pluginAt(target))
		}
	}
	return plugins
}

func pluginAt(path string) Plugin {
	if !strings.Contains(path, "/") {
		path = "./" + path
	}
	return Plugin{Check: Check{Name: filepath.Base(path)}, Path: path}
}

func missing(name, path, detail string) Plugin {
	return Plugin{Check: Check{Name: name, Status: Fail, Detail: detail, Remedy: runInit}, Path: path}
}

// providers lists those of a Terraform or OpenTofu directory. The lock file
// says which are current, as older versions stay installed beside them.
func providers(dir string) (plugins []Plugin) {
	data := cmp.Or(os.Getenv("TF_DATA_DIR"), ".terraform")
	if !filepath.IsAbs(data) {
		data = filepath.Join(dir, data)
	}
	lock, _ := os.ReadFile(filepath.Join(dir, ".terraform.lock.hcl"))
	var packages []string
	for _, m := range regexp.MustCompile(`(?m)^\s*provider\s+"([^"]+)"\s*\{[^}]*?\bversion\s*=\s*"([^"]+)"`).FindAllSubmatch(lock, -1) {
		packages = append(packages, filepath.Join(data, "providers", string(m[1]), string(m[2]), platform))
	}
	if len(packages) == 0 {
		packages = glob(data, "providers/*/*/*/*/"+platform, "plugins/*/*/*/*/"+platform, "plugins/"+platform)
	}
	if _, err := os.Stat(data); err != nil {
		return []Plugin{missing(dir, dir, "has not been initialised: there is no "+data)}
	}
	for _, pkg := range packages {
		files := glob(pkg, "terraform-provider-*")
		for _, file := range files {
			plugins = append(plugins, pluginAt(file))
			if filepath.Dir(pkg) != filepath.Join(data, "plugins") {
				break // hosts run the first; only before 0.13 do providers share a directory
			}
		}
		if len(files) == 0 {
			plugins = append(plugins, absent(pkg))
		}
	}
	if len(plugins) == 0 {
		return []Plugin{{Path: dir, Check: Check{Name: dir, Status: Warn, Detail: "has no providers installed", Remedy: "if it uses any, " + runInit}}}
	}
	return plugins
}

// absent describes the package directory .../TYPE/VERSION/PLATFORM.
func absent(pkg string) Plugin {
	version := filepath.Dir(pkg)
	name := filepath.Base(filepath.Dir(version)) + " " + filepath.Base(version)
	if target, err := os.Readlink(pkg); err == nil {
		if _, err := os.Stat(pkg); err != nil {
			return missing(name, pkg, "is a dangling link to "+target)
		}
	}
	return missing(name, pkg, "is not installed for "+platform)
}

// glob matches below dir, whose own name is no pattern.
func glob(dir string, patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		// Listing the parent finds dangling links too, which Glob would not.
		parents, _ := fs.Glob(os.DirFS(dir), filepath.Dir(pattern))
		for _, parent := range parents {
			entries, _ := os.ReadDir(filepath.Join(dir, parent))
			for _, entry := range entries {
				if ok, _ := filepath.Match(filepath.Base(pattern), entry.Name()); ok {
					paths = append(paths, filepath.Join(dir, parent, entry.Name()))
				}
			}
		}
	}
	return paths
}
