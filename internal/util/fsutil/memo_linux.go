package fsutil

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
)

// maxMemoEntries bounds a memo, which forgets its oldest.
const maxMemoEntries = 128

// Memo is the path of a file in which short-lived processes leave what they have learnt by reading large files.
// It is only a cache: it may lose entries, and forgets them all at a reboot, after which a file may not be what was
// written. An empty Memo remembers nothing. Any number of processes may share one.
type Memo string

type memoFile struct {
	Boot    string      `json:"boot"`
	Entries []memoEntry `json:"entries"`
}

type memoEntry struct {
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value"`
}

// read returns no Boot if nothing may be remembered.
func (m Memo) read() memoFile {
	if m == "" {
		return memoFile{}
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var stored memoFile
	data, err := os.ReadFile(string(m))
	if err != nil || json.Unmarshal(data, &stored) != nil || stored.Boot != string(boot) {
		return memoFile{Boot: string(boot)}
	}
	return stored
}

// Get reports whether it has filled in value.
func (m Memo) Get(key string, value any) bool {
	for _, entry := range m.read().Entries {
		if entry.Key == key {
			return json.Unmarshal(entry.Value, value) == nil
		}
	}
	return false
}

// Put remembers a value, if it can. The key must change whenever the value would.
func (m Memo) Put(key string, value any) {
	stored := m.read()
	encoded, err := json.Marshal(value)
	if err != nil || stored.Boot == "" {
		return
	}
	others := slices.DeleteFunc(stored.Entries, func(entry memoEntry) bool { return entry.Key == key })
	stored.Entries = append(others[max(0, len(others)+1-maxMemoEntries):], memoEntry{key, encoded})
	temp, err := os.CreateTemp(filepath.Dir(string(m)), ".memo-")
	if err != nil {
		return
	}
	err = json.NewEncoder(temp).Encode(stored)
	if temp.Close() != nil || err != nil || os.Rename(temp.Name(), string(m)) != nil {
		os.Remove(temp.Name())
	}
}
