package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sandpit/sandpit/client"
)

const (
	defaultReadBytes, maxReadBytes = 32 << 10, 1 << 20
	maxWriteBytes                  = 32 << 20
	maxEntries, maxNamesBytes      = 500, 32 << 10

	asText, asBase64 = "utf-8", "base64"
)

type readInput struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the byte to start at"`
	Limit  int64  `json:"limit,omitempty" jsonschema:"the most bytes to return; 32768 by default, and at most 1048576"`
}

type readOutput struct {
	Content  string `json:"content"`
	Encoding string `json:"encoding" jsonschema:"utf-8 or base64"`
	Note     string `json:"note,omitempty" jsonschema:"set if the file goes on, or is a picture"`
}

func (m *machine) readFile(ctx context.Context, in readInput) (out readOutput, err error) {
	limit := cmp.Or(in.Limit, defaultReadBytes)
	if in.Offset < 0 || limit < 0 || limit > maxReadBytes {
		return out, fmt.Errorf("offset cannot be negative, and limit must be from 1 to %d", maxReadBytes)
	}
	err = m.use(ctx, func(vm *client.MicroVM) error {
		data, err := readPart(ctx, vm, in.Path, in.Offset, limit+1)
		if err != nil {
			return err
		}
		goesOn := int64(len(data)) > limit
		if goesOn {
			data = cutAtCharacter(data, int(limit))
		}
		out.Content, out.Encoding = string(data), asText
		if !isText(data) {
			out.Content, out.Encoding = base64.StdEncoding.EncodeToString(data), asBase64
		}
		if goesOn {
			out.Note = restOf(ctx, vm, in.Path, in.Offset+int64(len(data)))
		}
		if in.Offset == 0 && out.Encoding == asBase64 && isPicture(data) {
			out.Note = strings.TrimSpace("This is a picture, which view_image shows. " + out.Note)
		}
		return nil
	})
	return out, err
}

func readPart(ctx context.Context, vm *client.MicroVM, path string, offset, size int64) ([]byte, error) {
	file, err := vm.OpenFile(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if skipped, err := io.CopyN(io.Discard, file, offset); err == io.EOF {
		return nil, fmt.Errorf("the offset is beyond the file's %d bytes", skipped)
	} else if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, size))
}

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

// cutAtCharacter keeps text from being taken for binary because its last character was split.
func cutAtCharacter(data []byte, limit int) []byte {
	for end := limit; end > max(0, limit-utf8.UTFMax); end-- {
		if utf8.RuneStart(data[end]) && isText(data[:end]) {
			return data[:end]
		}
	}
	return data[:limit]
}

func restOf(ctx context.Context, vm *client.MicroVM, path string, next int64) string {
	rest := "The rest was"
	if info, err := vm.Stat(ctx, path); err == nil && info.Size > next { // files in /proc have no size
		rest = fmt.Sprintf("The last %d of %d bytes were", info.Size-next, info.Size)
	}
	return fmt.Sprintf("%s cut. Read on with offset %d.", rest, next)
}

type writeInput struct {
	Path     string `json:"path"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8, the default, or base64"`
	Mode     string `json:"mode,omitempty" jsonschema:"permissions in octal, such as 755; by default the old file's, or 644"`
}

type writeOutput struct {
	Bytes int `json:"bytes"`
}

func (in writeInput) data() ([]byte, error) {
	switch in.Encoding {
	case "", asText:
		return []byte(in.Content), nil
	case asBase64:
		data, err := base64.StdEncoding.DecodeString(in.Content)
		if err != nil {
			return nil, fmt.Errorf("the content is not base64: %w", err)
		}
		return data, nil
	}
	return nil, errors.New("encoding must be utf-8 or base64")
}

func (m *machine) writeFile(ctx context.Context, in writeInput) (out writeOutput, err error) {
	data, err := in.data()
	if err != nil {
		return out, err
	}
	if len(data) > maxWriteBytes {
		return out, fmt.Errorf("the content has %d bytes, and the limit is %d; write it in parts, and join them with exec", len(data), maxWriteBytes)
	}
	mode, err := strconv.ParseUint(cmp.Or(in.Mode, "0"), 8, 9)
	if err != nil {
		return out, errors.New("mode must be permissions in octal, such as 755")
	}
	return writeOutput{len(data)}, m.use(ctx, func(vm *client.MicroVM) error {
		return vm.WriteFileWith(ctx, in.Path, bytes.NewReader(data), client.FileOptions{Mode: fs.FileMode(mode), User: m.options.User})
	})
}

type listInput struct {
	Path   string `json:"path,omitempty" jsonschema:"the working directory by default"`
	Offset uint32 `json:"offset,omitempty" jsonschema:"how many entries to skip"`
}

type listOutput struct {
	Entries []entry `json:"entries"`
	Note    string  `json:"note,omitempty" jsonschema:"set if there are more"`
}

type entry struct {
	Name   string `json:"name"`
	Type   string `json:"type" jsonschema:"file, directory, symlink or other"`
	Size   int64  `json:"size"`
	Mode   string `json:"mode"`
	Target string `json:"target,omitempty"`
}

var typeNames = map[fs.FileMode]string{0: "file", fs.ModeDir: "directory", fs.ModeSymlink: "symlink"}

func (m *machine) listFiles(ctx context.Context, in listInput) (listOutput, error) {
	var files []client.FileInfo
	err := m.use(ctx, func(vm *client.MicroVM) (err error) {
		files, err = vm.ListFiles(ctx, cmp.Or(in.Path, "."))
		return err
	})
	return pageOf(files, int(in.Offset)), err
}

func pageOf(files []client.FileInfo, offset int) listOutput {
	out, end := listOutput{Entries: []entry{}}, min(offset, len(files))
	for size := 0; end < len(files) && len(out.Entries) < maxEntries && size < maxNamesBytes; end++ {
		file := files[end]
		size += len(file.Name) + len(file.Target)
		out.Entries = append(out.Entries, entry{file.Name, cmp.Or(typeNames[file.Mode.Type()], "other"), file.Size, fmt.Sprintf("%03o", file.Mode.Perm()), file.Target})
	}
	if end < len(files) {
		out.Note = fmt.Sprintf("The last %d of %d entries were cut. List on with offset %d.", len(files)-end, len(files), end)
	}
	return out
}
