package denial

import "path"

// harmless are the files that any program may try to write, and on which no result depends. Package observe knows the
// probes of single programs.
var harmless = []string{
	"/proc/*/comm", "/proc/*/coredump_filter", // a thread's name, and what a core dump holds
	"/run/nscd/*", "/run/systemd/resolve/*", // the C library then looks the name up itself
}

// isHarmless goes by where a path leads, since one that starts in /proc may lead anywhere.
func (p *Plugin) isHarmless(u Use) bool {
	return u.Kind != Read && path.IsAbs(u.What) && p.Matches(harmless, Use{What: u.What})
}
