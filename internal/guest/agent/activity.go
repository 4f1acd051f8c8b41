//go:build linux

package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

// activity reads /proc, whose formats are in proc(5). Processes come and go
// meanwhile, so what cannot be read is left out.
func activity() guest.Activity {
	work, _ := cpuTicks()
	return guest.Activity{Ports: listeningPorts(), Work: work}
}

func listeningPorts() []uint16 {
	const localAddress, state, listening = 1, 3, "0A"
	var ports []uint16
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			fields := strings.Fields(line)
			if len(fields) <= state || fields[state] != listening {
				continue
			}
			_, hex, _ := strings.Cut(fields[localAddress], ":")
			if port, err := strconv.ParseUint(hex, 16, 16); err == nil && !isOwnPort(uint16(port)) {
				ports = append(ports, uint16(port))
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// measure serves [guest.Measure].
func measure() *guest.Use {
	const tick = 10 * time.Millisecond
	running, reaped := cpuTicks()
	use := &guest.Use{CPU: time.Duration(running+reaped) * tick}
	text, _ := os.ReadFile("/proc/meminfo")
	sizes := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			kiB, _ := strconv.ParseInt(fields[1], 10, 64)
			sizes[fields[0]] = kiB << 10
		}
	}
	use.Memory, use.Cache = sizes["MemTotal:"]-sizes["MemAvailable:"], sizes["Cached:"]
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		use.Disk = int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	return use
}

// cpuTicks sums the time of every process but this one, their ended children included. Reaped is that of this one's ended children.
func cpuTicks() (running, reaped uint64) {
	const firstTime, firstChildTime, lastTime = 11, 13, 14 // utime, cutime and cstime, counted from after the name
	sum := func(fields []string) (total uint64) {
		for _, field := range fields {
			ticks, _ := strconv.ParseUint(field, 10, 64)
			total += ticks
		}
		return total
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		fields := strings.Fields(string(text)[strings.LastIndexByte(string(text), ')')+1:])
		switch {
		case len(fields) <= lastTime:
		case path == "/proc/1/stat":
			reaped = sum(fields[firstChildTime : lastTime+1])
		default:
			running += sum(fields[firstTime : lastTime+1])
		}
	}
	return running, reaped
}
