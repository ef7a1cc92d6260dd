package denial

import "path"

// harmless are the files that programs probe and do well without.
var harmless = []string{
	"/dev/tty", "/proc/*",
	"/etc/python3*/sitecustomize.py", "*/__pycache__", "*/__pycache__/*",
	"/tmp/hsperfdata_*",                     // Java's counters for monitoring tools
	"/etc/postgresql", "/etc/postgresql/??", // Debian's psql looks for a local server, and then takes the usual port
	"/run/systemd/userdb", "/run/systemd/userdb/*", "/run/nscd/*", "/run/systemd/resolve/*",
}

// isHarmless goes by where a path leads, since one that starts in /proc may lead anywhere.
func (p *Plugin) isHarmless(u Use) bool {
	return u.Asked == "/etc/resolv.conf" || u.Asked == "/dev/log" ||
		path.IsAbs(u.What) && p.Matches(harmless, Use{What: u.What})
}
