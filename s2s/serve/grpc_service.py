"""Triton's `GRPCInferenceService`."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc

from s2s.serve import kserve, wire
from s2s.serve.counters import total
from s2s.serve.gateway import Caller, Gateway
from s2s.serve.kserve import Inference, Tensor
from s2s.serve.messages import Refusal
from s2s.serve.settings import ServeSettings

_CONTENTS = {"FP32": "fp32_contents", "INT32": "int_contents"}

Method = Callable[["Service", Any, Any], Awaitable[Any]]


def _guarded(method: Method) -> Method:
    @functools.wraps(method)
    async def guarded(self: "Service", request: Any, context: Any) -> Any:
        try:
            if self.gateway.settings.token:
                self.gateway.authorize(dict(context.invocation_metadata()).get("authorization"))
            return await method(self, request, context)
        except Refusal as refusal:
            await context.abort(grpc.StatusCode[refusal.status.name], refusal.text)

    return guarded


class Service(service_pb2_grpc.GRPCInferenceServiceServicer):
    """What it leaves out, such as loading models and shared memory, is answered UNIMPLEMENTED."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway

    async def ServerLive(self, request: Any, context: Any) -> Any:
        return pb.ServerLiveResponse(live=True)

    async def ServerReady(self, request: Any, context: Any) -> Any:
        return pb.ServerReadyResponse(ready=self.gateway.ready)

    @_guarded
    async def ServerMetadata(self, request: Any, context: Any) -> Any:
        return pb.ServerMetadataResponse(**kserve.SERVER)

    @_guarded
    async def ModelReady(self, request: Any, context: Any) -> Any:
        return pb.ModelReadyResponse(ready=self.gateway.is_ready(request.name, request.version))

    @_guarded
    async def ModelMetadata(self, request: Any, context: Any) -> Any:
        route = self.gateway.route(request.name, request.version)
        return pb.ModelMetadataResponse(**kserve.metadata(self.gateway, route))

    @_guarded
    async def ModelConfig(self, request: Any, context: Any) -> Any:
        route = self.gateway.route(request.name, request.version)
        return ParseDict({"config": kserve.config(self.gateway, route)}, pb.ModelConfigResponse())

    @_guarded
    async def RepositoryIndex(self, request: Any, context: Any) -> Any:
        return pb.RepositoryIndexResponse(models=kserve.index(self.gateway))

    @_guarded
    async def ModelStatistics(self, request: Any, context: Any) -> Any:
        response = pb.ModelStatisticsResponse()
        for name in [request.name] if request.name else self.gateway.routes:
            route = self.gateway.route(name, request.version)
            rows, *batches = map(int, total(route.shared.instances, "batch_size"))
            response.model_stats.add(
                name=name, version="1", inference_count=rows, execution_count=sum(batches)
            )
        return response

    @_guarded
    async def ModelInfer(self, request: Any, context: Any) -> Any:
        outputs = await kserve.infer(self.gateway, _inference(self.gateway, request))
        return _filled(pb.ModelInferResponse(), request.model_name, request.id, outputs)

    @_guarded
    async def ModelStreamInfer(self, requests: Any, context: Any) -> None:
        await _Call(self.gateway, context).run()


class _Call:
    """One gRPC stream. It is not read while too many of its requests are unanswered."""

    def __init__(self, gateway: Gateway, context: Any) -> None:
        self._gateway, self._context = gateway, context
        self._caller, self._size = Caller(next(gateway.callers)), gateway.settings.max_queue // 2
        self._window = asyncio.Semaphore(self._size)
        self._responses: asyncio.Queue[Any] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        writer = asyncio.create_task(self._write())
        try:
            await self._read()
            for _ in range(self._size - 1):
                await self._window.acquire()
        finally:
            self._gateway.hang_up(self._caller)
            writer.cancel()

    async def _read(self) -> None:
        gateway, touched = self._gateway, 0.0
        while True:
            held_up = self._window.locked() or gateway.crowded
            await self._window.acquire()
            if held_up and (now := time.monotonic()) > touched + gateway.settings.idle_limit / 8:
                gateway.touch(self._caller)
                touched = now
            if (request := await self._context.read()) is grpc.aio.EOF:
                return
            model, id_ = request.model_name, request.id
            try:
                if (asked := _inference(gateway, request)).is_chunk:
                    always = asked.parameters.get("triton_enable_empty_final_response")
                    reply = partial(self._reply, model, id_, always)
                    await kserve.feed(gateway, self._caller, asked, reply)
                else:
                    self._tasks.add(task := asyncio.create_task(self._whole(model, id_, asked)))
                    task.add_done_callback(self._tasks.discard)
            except Refusal as refusal:
                self._respond(model, id_, refusal)

    async def _whole(self, model: str, id_: str, asked: Inference) -> None:
        try:
            self._respond(model, id_, await kserve.infer(self._gateway, asked))
        except Refusal as refusal:
            self._respond(model, id_, refusal)

    def _reply(self, model: str, id_: str, always: Any, answer: Any) -> None:
        if isinstance(answer, Refusal):
            self._respond(model, id_, answer)
        elif answer is not None or always:
            self._respond(model, id_, kserve.as_tensors(answer))
        else:
            self._window.release()

    def _respond(self, model: str, id_: str, outputs: dict[str, Any] | Refusal) -> None:
        response = pb.ModelStreamInferResponse()
        if isinstance(outputs, Refusal):
            response.error_message, outputs = outputs.text, {"status": outputs.status.name}
        _filled(response.infer_response, model, id_, outputs)
        response.infer_response.parameters["triton_final_response"].bool_param = True
        self._responses.put_nowait(response)

    async def _write(self) -> None:
        while True:
            response = await self._responses.get()
            try:
                await self._context.write(response)
            except (grpc.aio.BaseError, asyncio.InvalidStateError):  # Its client has gone.
                self._gateway.hang_up(self._caller)
            self._window.release()


def _inference(gateway: Gateway, request: Any) -> Inference:
    given = request.parameters
    parameters = {name: value for name in given for _, value in given[name].ListFields()}
    route = gateway.route(request.model_name, request.model_version)
    outputs = tuple([output.name for output in request.outputs])
    return Inference(route, parameters, partial(_inputs, request), outputs)


def _inputs(request: Any) -> dict[str, Tensor]:
    given = request.inputs
    contents = request.raw_input_contents or [
        getattr(it.contents, _CONTENTS.get(it.datatype, "bytes_contents"))[:] for it in given
    ]
    if len(contents) != len(given):
        raise Refusal(f"there are {len(given)} inputs, and raw contents for {len(contents)}")
    return {
        it.name: wire.tensor(it.name, it.datatype, it.shape[:], content)
        for it, content in zip(given, contents, strict=True)
    }


def _filled(response: Any, model: str, id_: str, outputs: dict[str, Any]) -> Any:
    response.model_name, response.model_version, response.id = model, "1", id_
    for name, output in outputs.items():
        if isinstance(output, Tensor):
            response.outputs.add(name=name, datatype=output.datatype, shape=output.shape)
            response.raw_output_contents.append(wire.as_raw(output))
        else:
            response.parameters[name].string_param = output
    return response


async def start(gateway: Gateway, address: str) -> Any:
    settings: ServeSettings = gateway.settings
    options = {
        "grpc.so_reuseport": 1,
        "grpc.max_receive_message_length": settings.message_bytes,
        "grpc.http2.lookahead_bytes": 1 << 20,  # A fixed window needs no probing.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.max_frame_size": 1 << 18,
    }
    server = grpc.aio.server(options=list(options.items()))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Service(gateway), server)
    if settings.tls_cert and settings.tls_key:
        pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
        server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(address)
    await server.start()
    return server
