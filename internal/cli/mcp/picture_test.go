package mcp

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestOnlyAPictureThatAModelTakesIsShown(t *testing.T) {
	picture := func(width int) []byte {
		var data bytes.Buffer
		testkit.Check(t, png.Encode(&data, image.NewGray(image.Rect(0, 0, width, 2))))
		return data.Bytes()
	}
	for want, data := range map[string][]byte{
		"image/png":    picture(maxPictureSide),
		"8001 by 2":    picture(maxPictureSide + 1),
		"damaged":      picture(2)[:40],
		"more than":    append(picture(2), make([]byte, maxPictureBytes)...),
		"is not PNG, ": []byte("<svg/>"),
	} {
		testkit.Contains(t, fmt.Sprint(checkPicture(data)), want)
	}
}
