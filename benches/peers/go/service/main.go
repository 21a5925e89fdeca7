// Command service is the server of `runtime-bench services`, on net/http.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: service UPSTREAM CERTIFICATE KEY")
	}
	// By default it would keep two idle connections, and open new ones all the time.
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	fetch := func(result chan []byte) {
		response := must(client.Get("http://" + os.Args[1] + "/plaintext"))
		defer response.Body.Close()
		result <- must(io.ReadAll(response.Body))
	}
	http.HandleFunc("/plaintext", func(response http.ResponseWriter, _ *http.Request) {
		io.WriteString(response, "Hello, World!")
	})
	http.HandleFunc("/both", func(response http.ResponseWriter, _ *http.Request) {
		results := make(chan []byte, 2)
		go fetch(results)
		go fetch(results)
		response.Write(append(<-results, <-results...))
	})
	http.HandleFunc("/echo", func(response http.ResponseWriter, request *http.Request) {
		body := make([]byte, request.ContentLength)
		if _, err := io.ReadFull(request.Body, body); err == nil {
			response.Header().Set("Content-Length", strconv.Itoa(len(body)))
			response.Write(body)
		}
	})
	plain, secure := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening on %v\nTLS on %v\n", plain.Addr(), secure.Addr())
	go func() { log.Fatal(http.ServeTLS(secure, nil, os.Args[2], os.Args[3])) }()
	log.Fatal(http.Serve(plain, nil))
}
