// Renders Markdown N times with goldmark, and prints how long that took.
package main

import (
	"a/edit"
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/yuin/goldmark"
)

const text = "# Title\n\nSome *text* with a [link](to) and `code`.\n\n- one\n- **two**\n\n"

func main() {
	runs, err := strconv.Atoi(os.Args[1])
	if err != nil {
		edit.Unused()
	}
	source := bytes.Repeat([]byte(text), 6)
	var start time.Time
	// The first runs touch the code and the heap, and are not timed.
	for run := -3; run < runs; run++ {
		if run == 0 {
			start = time.Now()
		}
		if err := goldmark.Convert(source, io.Discard); err != nil {
			panic(err)
		}
	}
	fmt.Println(time.Since(start).Nanoseconds(), "ns")
}
