package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/textfile"
)

// helperArchive is the helper's file in a zip. What one instruction can read, all can, so a `COPY . .` takes it too.
// It is hidden and has no extension, so that few wildcards match it; ADD knows an archive by its content.
const helperArchive = ".sandpit-helper"

// addHelper makes the Dockerfile's last stage put program at [guest.HelperPath].
// It returns the files that the zip needs for that, by name. Call it after [artifact.Files.Embed].
func addHelper(files *artifact.Files, program []byte) (map[string][]byte, error) {
	name := helperArchive
	for i := 2; slices.ContainsFunc(files.Entries, func(entry artifact.Entry) bool { return entry.Path == name }); i++ {
		name = fmt.Sprintf("%s-%d", helperArchive, i)
	}
	if err := appendInstruction(files, "ADD "+name+" /"); err != nil {
		return nil, err
	}
	added, err := exemptFromIgnoring(files, name)
	if err != nil {
		return nil, err
	}
	added[name], err = tarOfHelper(program)
	return added, err
}

// tarOfHelper is for ADD, which takes owners and modes from an archive. COPY would need --chmod, which older builders
// lack, or a zip whose modes are kept. RUN would need a shell, and root.
func tarOfHelper(program []byte) ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	header := func(kind byte, name string, size int) error {
		return archive.WriteHeader(&tar.Header{
			Typeflag: kind, Name: name[1:], Size: int64(size), Mode: 0o755, ModTime: time.Unix(0, 0), Format: tar.FormatUSTAR,
		})
	}
	if err := errors.Join(header(tar.TypeDir, guest.HelperDir+"/", 0), header(tar.TypeReg, guest.HelperPath, len(program))); err != nil {
		return nil, err
	}
	_, err := archive.Write(program)
	err = errors.Join(err, archive.Close())
	return buffer.Bytes(), err
}

// appendInstruction leaves every other instruction on its line.
func appendInstruction(files *artifact.Files, instruction string) error {
	text, err := artifact.ReadDockerfile(files.Open(artifact.Dockerfile))
	if err != nil {
		return err
	}
	text = fmt.Appendf(bytes.TrimSuffix(text, []byte("\n")), "\n%s\n", instruction)
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return fmt.Errorf("the Dockerfile cannot be parsed: %w\nCorrect it", err)
	}
	if last := parsed.AST.Children[len(parsed.AST.Children)-1]; last.StartLine != last.EndLine || last.Original != instruction {
		return fmt.Errorf("the helper cannot be added to the Dockerfile, whose last instruction ends with %c\nRemove that character", parsed.EscapeToken)
	}
	files.SetDockerfile(text)
	return nil
}

// exemptFromIgnoring returns the artifact's ignore files, each with a last rule that keeps name.
// Both are changed, since builders differ in which one they read.
func exemptFromIgnoring(files *artifact.Files, name string) (map[string][]byte, error) {
	changed := map[string][]byte{}
	for _, entry := range files.Entries {
		if !entry.Mode.IsRegular() || entry.Path != ".dockerignore" && entry.Path != artifact.Dockerfile+".dockerignore" {
			continue
		}
		file, err := files.Open(entry.Path)
		if err != nil {
			return nil, err
		}
		rules, err := io.ReadAll(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		changed[entry.Path] = fmt.Appendf(bytes.TrimSuffix(textfile.Decode(rules), []byte("\n")), "\n!%s\n", name)
	}
	return changed, nil
}
