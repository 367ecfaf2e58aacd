FROM python:3.14-slim

COPY requirements.txt /source/
RUN pip install --no-cache-dir --only-binary :all: -r /source/requirements.txt
COPY . /source
RUN pip install --no-cache-dir '/source[s3]' \
    && useradd --create-home pinnweb \
    && install -d -o pinnweb -m 700 /data

USER pinnweb
WORKDIR /data
ENTRYPOINT ["pinnweb"]
