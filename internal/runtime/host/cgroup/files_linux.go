package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

func write(dir, file string, value any) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(f, value)
	return errors.Join(err, f.Close())
}

// read returns nothing for a file that is not there.
func read(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text))
}

// number reads the first word of a file. It reports false for "max".
func number(dir, file string) (int64, bool) {
	word, _, _ := strings.Cut(read(dir, file), " ")
	n, err := strconv.ParseInt(word, 10, 64)
	return n, err == nil
}

// entry reads one number from a file that has a key and a number on each line.
func entry(dir, file, key string) (n int64) {
	for line := range strings.Lines(read(dir, file)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			n, _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return n
}
