package cgroup

// UnreclaimableBytes is the group's memory that is not a cache of files on disk.
func (g *Group) UnreclaimableBytes() int64 {
	switch dir := g.Dirs[memory]; {
	case dir == "":
		return 0
	case g.V2:
		return entry(dir, "memory.stat", "anon") + entry(dir, "memory.stat", "shmem")
	default:
		return entry(dir, "memory.stat", "total_rss") + entry(dir, "memory.stat", "total_shmem")
	}
}
