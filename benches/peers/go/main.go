// Command http-go is the hello example on net/http. GOMAXPROCS sets its threads.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
)

type greeting struct {
	Message string `json:"message"`
}

// These are shared, so that a request allocates none of them.
var (
	hello    = []byte("Hello, World!")
	textType = []string{"text/plain; charset=utf-8"}
	jsonType = []string{"application/json"}
)

func servePlaintext(response http.ResponseWriter, _ *http.Request) {
	response.Header()["Content-Type"] = textType
	response.Write(hello)
}

func serveJSON(response http.ResponseWriter, _ *http.Request) {
	body, err := json.Marshal(greeting{Message: "Hello, World!"})
	if err != nil {
		http.Error(response, err.Error(), http.StatusInternalServerError)
		return
	}
	response.Header()["Content-Type"] = jsonType
	response.Write(body)
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: http-go ADDRESS")
	}
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", listener.Addr())
	http.HandleFunc("/plaintext", servePlaintext)
	http.HandleFunc("/json", serveJSON)
	server := http.Server{Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(server.Serve(listener))
}
