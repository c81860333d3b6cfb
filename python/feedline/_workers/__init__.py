"""Worker processes, for Python code that the engine's threads cannot run side by side.

Nothing here imports PyTorch. A module imports only modules listed above it.

    descriptors   descriptors that children do not inherit, and the pipe that ends an orphan
    memory        anonymous shared files and their mappings
    shared_list   SharedList
    channel       messages over a socket
    blocks        the reused shared buffers that hold a worker's results
    pickling      how results, arrays and tensors are written for another process
    pickled_job   a job, pickled once for all its workers
    failure       a worker's exception or death, as the parent sees it
    serve         a worker's main loop
    fork_safety   what makes a fork unsafe
    fork_server   the process that forks workers under spawn and forkserver
    launch        the three ways to start workers
    group         the parent's handle on running workers
    pool          a group that many threads share
"""
