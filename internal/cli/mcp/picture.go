package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // these register their formats
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandpit/sandpit/client"
)

// Models' APIs refuse a picture beyond 5 MB in base64, or with a longer side than this.
const maxPictureBytes, maxPictureSide = 3_750_000, 8000

const webP = "image/webp"

var pictureTypes = []string{"image/png", "image/jpeg", "image/gif", webP}

type viewInput struct {
	Path string `json:"path"`
}

// viewImage has no structured output, which some clients would show in place of the picture.
func (m *machine) viewImage(ctx context.Context, in viewInput) (*sdk.CallToolResult, error) {
	var data []byte
	err := m.use(ctx, func(vm *client.MicroVM) (err error) {
		data, err = readPart(ctx, vm, in.Path, 0, maxPictureBytes+1)
		return err
	})
	if err != nil {
		return nil, err
	}
	mediaType, err := checkPicture(data)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be shown: %w", in.Path, err)
	}
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.ImageContent{Data: data, MIMEType: mediaType}}}, nil
}

func isPicture(data []byte) bool { return slices.Contains(pictureTypes, http.DetectContentType(data)) }

// checkPicture goes by the content, since a picture that a model's API refuses stays in the conversation, and fails it.
func checkPicture(data []byte) (mediaType string, err error) {
	mediaType = http.DetectContentType(data)
	switch {
	case !isPicture(data):
		return "", errors.New("it is not PNG, JPEG, GIF or WebP; convert it, or use read_file")
	case len(data) > maxPictureBytes:
		return "", fmt.Errorf("it has more than %d bytes; scale it down first", maxPictureBytes)
	case mediaType == webP: // Go has no decoder for it
		return mediaType, nil
	}
	size, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err == nil && max(size.Width, size.Height) > maxPictureSide {
		return "", fmt.Errorf("it has %d by %d pixels, and the limit is %d a side; scale it down first", size.Width, size.Height, maxPictureSide)
	}
	if err == nil {
		_, _, err = image.Decode(bytes.NewReader(data))
	}
	if err != nil {
		return "", fmt.Errorf("it is damaged, or not written to its end: %w", err)
	}
	return mediaType, nil
}
